"""An object's grey pixels, and where they are in another frame: far cheaper than any network."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy._support.compiled import compiled
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging import sampling
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.imaging.matching import peak_offset

SIDE = 24  # cells, whatever the box's size and shape
_NOISE = 2.0  # grey levels
_EXACT = 0.995  # a correlation so high that the patch has not moved by a fraction of a cell


class PatchMatch(NamedTuple):
    shift: Floats  # x and y from where it was looked for, in the frame's pixels
    correlation: float


def sample(grey: Pixels, box: Floats, margin: int = 0) -> Floats:
    """The box as SIDE x SIDE cells, with `margin` more around it. The frame's edges repeat."""
    cell = np.maximum(box[2:] - box[:2], 2) / SIDE
    count = SIDE + 2 * margin
    return sampling.resized(grey, box[:2] - margin * cell, cell, (count, count)).astype(np.float32)


def find(patch: Floats, grey: Pixels, box: Floats, reach: float) -> PatchMatch:
    """The best match within `reach` times the box's width and height."""
    margin = max(1, round(reach * SIDE))
    correlations = _normalised_correlation(sample(grey, box, margin), patch - patch.mean())
    y, x = divmod(int((correlations - _tie_breakers(margin)).argmax()), len(correlations))
    peak = np.array([_peak(correlations[y], x), _peak(correlations[:, x], y)]) - margin
    shift = peak * (box[2:] - box[:2]) / SIDE
    return PatchMatch(shift.astype(np.float32), float(correlations[y, x]))


def difference(patch: Floats, other: Floats) -> float:
    """In grey levels, on average."""
    return float(np.abs(patch - other).mean())


@functools.cache
def _tie_breakers(margin: int) -> NDArray[np.floating]:
    """To take off the correlations, so that the nearest of equal matches wins."""
    distances = np.square(np.arange(2 * margin + 1) - margin) / margin**2
    return 0.02 * (distances[:, None] + distances)


@compiled
def _normalised_correlation(window: Floats, patch: Floats) -> Floats:
    """At each position of the patch, whose mean is 0, in the window."""
    positions = len(window) - SIDE + 1
    noise = _NOISE * patch.size
    patch_variation = np.square(patch).sum() + noise
    correlations = np.empty((positions, positions), np.float32)
    for y in range(positions):
        products = np.zeros(positions, np.float32)
        column_sums = np.zeros(len(window))
        column_squares = np.zeros(len(window))
        for down in range(SIDE):
            line = window[y + down]
            for x in range(len(line)):
                column_sums[x] += line[x]
                column_squares[x] += line[x] * line[x]
            for across in range(SIDE):
                for x in range(positions):
                    products[x] += patch[down, across] * line[np.uint32(across + x)]
        for x in range(positions):
            total = column_sums[x : x + SIDE].sum()
            variation = column_squares[x : x + SIDE].sum() - total * total / patch.size + noise
            correlations[y, x] = products[x] / math.sqrt(variation * patch_variation)
    return correlations


def _peak(values: NDArray[np.floating], at: int) -> float:
    if not 0 < at < len(values) - 1 or values[at] > _EXACT:
        return at
    return at + peak_offset(*values[at - 1 : at + 2])
