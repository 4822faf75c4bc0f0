"""Every one of the finder's networks on fixed inputs, to compare or to time engines."""

from typing import TYPE_CHECKING

import numpy as np

from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.rows import Floats
from jnn_deploy.methods.finder.bank import Bank
from jnn_deploy.methods.finder.spec import FinderSpec

if TYPE_CHECKING:
    from jnn_deploy.engines.contract import Engine

_CROPS = 8
_ANSWERS = 6  # those that every format gives


def forward(engine: "Engine", spec: FinderSpec, frame: Pixels, bank: Bank) -> Floats:
    """The scout's logits, and the verifier's answers at some fixed crops."""
    cells = engine.run("frame", {"frames": frame[None]}).values()
    parts = [
        engine.run("joint", {"cells": each, "templates": templates.kernels})["logits"]
        for each, head in zip(cells, bank.templates, strict=True)
        for templates in head
    ]
    corners = np.linspace(0, np.subtract(frame.shape[:2], spec.crop), _CROPS).astype(int)
    crops = np.stack([frame[y : y + spec.crop, x : x + spec.crop] for y, x in corners])
    examples = np.arange(2 * _CROPS, dtype=np.int32)
    pairs = {"pair_crops": examples // 2, "pair_examples": examples % len(bank.traits)}
    for role in spec.embedders:
        seen = engine.run(role, {"crops": crops, **bank.tensors})
        answers = engine.run("compare", {**seen, **bank.tensors, **pairs})["answers"]
        parts += [seen["likeness"], answers[:, :_ANSWERS]]
    return np.concatenate([part.ravel() for part in parts])
