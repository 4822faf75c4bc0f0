"""Every one of the finder's networks on fixed inputs, to compare or to time engines."""

import numpy as np

from jnn_deploy.engines.base import Run
from jnn_deploy.engines.finder.bank import Bank
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.rows import Floats

_CROPS = 8


def forward(run: Run, frames: Pixels, bank: Bank) -> Floats:
    """For each frame, the scout's logits and the verifier's answers at some fixed crops."""
    return np.stack([_one(run, frame, bank) for frame in frames])


def _one(run: Run, frame: Pixels, bank: Bank) -> Floats:
    cells = run("frame", {"frames": frame[None]}).values()
    parts = [
        run("joint", {"cells": each, "templates": templates.kernels})["logits"]
        for each, head in zip(cells, bank.templates, strict=True)
        for templates in head
    ]
    side = bank.spec.crop
    corners = np.linspace(0, np.subtract(frame.shape[:2], side), _CROPS).astype(int)
    crops = np.stack([frame[y : y + side, x : x + side] for y, x in corners])
    seen = run("crop", {"crops": crops, **bank.tensors})
    examples = np.arange(2 * _CROPS, dtype=np.int32)
    pairs = {"pair_crops": examples // 2, "pair_examples": examples % len(bank.traits)}
    parts += [seen["likeness"], run("compare", {**seen, **bank.tensors, **pairs})["answers"]]
    return np.concatenate([part.ravel() for part in parts])
