"""Each example is scored against a built-in set of background images.

An example that matches background easily gets a lower score everywhere, so one threshold suits all
queries. It is also scored against shifted copies of itself, which catches skies and textures.

scenery.jpg is twelve public-domain and CC0 photos. docs/model-card.md credits them.
"""

import functools
from collections.abc import Sequence
from importlib import resources

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.geometry import rows as row
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.methods.base import Cache, Job, Runner
from jnn_deploy.methods.finder import bank, line_art
from jnn_deploy.methods.finder.spec import FILL, FinderSpec, Trait
from jnn_deploy.options.search import Search

_MIN_LOGIT = -6.0  # of a detection on background that counts
_TOP = 3  # logits that are averaged, so that one true look-alike in the background costs little
_PHOTO_SIDE = 128  # of each photo in scenery.jpg
_MAX_OFFSET = 4.5  # the most that an example's logits are lowered by
_DIRECTIONS = [(np.cos(angle), np.sin(angle)) for angle in np.arange(8) * np.pi / 4]
_SHIFTS = 0.4 * np.array([(0, 0), *_DIRECTIONS])  # in the example's sizes; the first is none
_LONG_ASPECT = 2.5
_SHIFTED_WEIGHT = 0.7  # of the logit on shifted copies, beside that on background


def photos() -> Image.Image:
    """Twelve, in one picture of 512 by 384 px."""
    with (resources.files(__package__) / "scenery.jpg").open("rb") as file:
        return Image.open(file).convert("RGB")


@functools.cache
def _background() -> Pixels:
    return np.asarray(photos())


def calibrate(engine: Runner, spec: FinderSpec, variants: Sequence[Cache]) -> bool:
    """Set the score offset in the caches of one picture's variants.

    False if the picture cannot be told from the background set.
    """
    if spec.scenery_logit is None:
        return True
    bound = bank.stack(engine, spec, [variants])
    on_photos = _logit_on_photos(_detect(_background(), engine, bound))
    on_background = on_photos
    diagram = line_art.background_for(variants[0]["picture"])
    if diagram is not None:
        on_background = max(on_photos, _top_logit(_detect(diagram, engine, bound)))
    logits = _logits_on_itself(engine, spec, bound)
    centred = logits[0]
    on_shifted = np.sort(logits[_telling_shifts(bound)])[-_TOP:].mean()
    excess = on_background + _SHIFTED_WEIGHT * on_shifted - spec.scenery_logit
    max_offset = np.clip(centred / 2 - 1, 0, _MAX_OFFSET)  # a true copy must still be found
    for cache in variants:
        cache["traits"][:, Trait.SCORE_OFFSET] = np.clip(excess, 0, max_offset)
    return bool(on_photos <= 0)


def _telling_shifts(bound: bank.Bank) -> NDArray[np.bool_]:
    """Any long object looks much the same when it is moved along itself."""
    shape = np.square(bound.traits[0, FILL])
    moves = np.abs(_SHIFTS) > 0.01
    is_long = shape.min() * _LONG_ASPECT < 1
    return moves[:, shape.argmin()] if is_long else moves.any(1)


def _detect(background: Pixels, engine: Runner, bound: bank.Bank) -> row.Rows:
    conf = row.sigmoid(np.array([_MIN_LOGIT], np.float32))
    job = Job(Search(color="rgb", min_size=24), conf=conf, iou=0.3, thorough=True)
    (rows,) = engine.search([background], bound, job)
    return rows


def _top_logit(rows: row.Rows) -> float:
    """The mean of the best few. A missing one counts as `_MIN_LOGIT`."""
    logits = np.append(rows[:, row.LOGIT], [_MIN_LOGIT] * _TOP)
    return float(logits[:_TOP].mean())


def _logit_on_photos(rows: row.Rows) -> float:
    """One photo alone cannot raise it past 0, as it may hold true look-alikes: coins, for a cap."""
    photo_of_row = rows[:, row.POSE][:, :2] // _PHOTO_SIDE
    in_other_photos = (photo_of_row != photo_of_row[:1]).any(1)
    return max(_top_logit(rows[in_other_photos]), min(_top_logit(rows), 0.0))


def _logits_on_itself(engine: Runner, spec: FinderSpec, bound: bank.Bank) -> row.Floats:
    """The verifier's logit at each of `_SHIFTS`, with the picture reflected at its edges."""
    size = np.maximum(np.round(spec.window * bound.traits[0, FILL]), 1).astype(int)
    picture = bound.caches[0]["picture"].convert("RGB").resize(tuple(size))
    side = spec.crop
    padded = np.pad(picture, ((side, side), (side, side), (0, 0)), "symmetric")
    corners = np.round(side + (size - side) / 2 + _SHIFTS * size).astype(int)
    crops = np.stack([padded[y : y + side, x : x + side] for x, y in corners])
    embedded = engine.run("crop", {"crops": crops, **bound.tensors})
    pairs = {
        "pair_crops": np.arange(len(crops), dtype=np.int32),
        "pair_examples": np.zeros(len(crops), np.int32),
    }
    return engine.run("compare", {**embedded, **bound.tensors, **pairs})["answers"][:, 0]
