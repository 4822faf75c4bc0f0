"""Each example is tried on scenery that cannot hold its thing, and loses what it scores there.

scenery.jpg is twelve public-domain and CC0 photos. docs/model-card.md credits them.
"""

import functools
import logging
from collections.abc import Sequence
from importlib import resources
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from jnn_deploy.imaging import rows as row
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.methods.base import Cache, Job
from jnn_deploy.methods.finder import bank
from jnn_deploy.methods.finder.spec import FinderSpec, Trait
from jnn_deploy.methods.options import Search

if TYPE_CHECKING:
    from jnn_deploy.engines.contract import Engine

log = logging.getLogger("jnn_deploy")
_LEAST_LOGIT = -6.0
_PLACES = 3  # the best few, so that one true look-alike in the scenery costs little
_MOST_HANDICAP = 4.0


@functools.cache
def _scenery() -> Pixels:
    with (resources.files(__package__) / "scenery.jpg").open("rb") as file:
        return np.asarray(Image.open(file))


def scenery_logit(engine: "Engine", spec: FinderSpec, forms: Sequence[Cache]) -> float:
    """Of one picture, in all its forms."""
    least = row.sigmoid(np.array([_LEAST_LOGIT], np.float32))
    job = Job(Search(color="rgb", min_size=24), least, 0.3)
    (rows,) = engine.submit([_scenery()], bank.stack(engine, spec, [forms]), job).wait()
    return float(np.append(rows[:, row.LOGIT], [_LEAST_LOGIT] * _PLACES)[:_PLACES].mean())


def calibrate(engine: "Engine", spec: FinderSpec, name: str, forms: Sequence[Cache]) -> None:
    if spec.scenery_logit is None:
        return
    logit = scenery_logit(engine, spec, forms)
    for cache in forms:
        cache["traits"][:, Trait.HANDICAP] = np.clip(logit - spec.scenery_logit, 0, _MOST_HANDICAP)
    if logit > 0:
        log.warning(
            "An example of %s cannot be told from scenery, so it may find little, or the wrong "
            "things. Give a sharper or more distinctive picture.",
            name,
        )
