"""What is new in a frame: where it differs from an earlier one, once the camera's motion is undone.

That motion is an affine map, so it covers a pan, a zoom and a roll.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy._support.compiled import compiled
from jnn_deploy.geometry import poses
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging import sampling
from jnn_deploy.imaging.images import Pixels

Affine = NDArray[np.floating]  # [3, 3], on columns of x, y and 1
Mask = NDArray[np.bool_]

_CELLS = 480  # along the longer side
_LEAST_CELL = 2  # pixels
_BLOCK = 4  # cells along a side
# For each step of the alignment, with a pixel for 2x2 blocks and then for each block: the
# difference in grey levels from which a pixel has little say.
_OUTLIERS = ((64.0, 32.0, 32.0, 16.0, 16.0, 8.0), (16.0, 8.0, 8.0))
_NOISE = 2.0  # grey levels, in a block's mean
_MOVING_SHARE = 0.02  # of the blocks
_CHANGED = 10.0  # grey levels, in the mean of 3x3 cells
_EDGE_SLACK = 0.15  # of the contrast among those, which aliasing may add to that
_CHANGED_CELLS = 3  # that make a block new


class Reduced(NamedTuple):
    """A frame in grey, at three sizes."""

    cell: int  # pixels along a side
    cells: Floats
    levels: tuple[Floats, Floats]  # as for `_OUTLIERS`

    @classmethod
    def of(cls, grey: Pixels) -> "Reduced":
        cell = max(_LEAST_CELL, round(max(grey.shape) / _CELLS))
        block = cell * _BLOCK
        levels = sampling.reduced(grey, 2 * block), sampling.reduced(grey, block)
        return cls(cell, sampling.reduced(grey, cell), levels)


class Novelty(NamedTuple):
    camera: Affine  # from the earlier frame's pixels to this one's
    block: int  # pixels along a side
    changed: Mask  # for each block
    entered: Mask  # likewise: the camera has brought it into view

    @property
    def share(self) -> float:
        """Of the frame, that has changed or entered."""
        return float(np.mean(self.changed | self.entered))

    def moved(self, rows: Rows) -> Rows:
        """A copy, with each pose where the camera has taken it."""
        rows = rows.copy()
        pose = rows[:, row.POSE]  # a view
        pose[:, :2] = pose[:, :2] @ self.camera[:2, :2].T + self.camera[:2, 2]
        pose[:, 2:4] *= np.sqrt(abs(np.linalg.det(self.camera)))
        return rows

    def was_seen(self, rows: Rows) -> Mask:
        """For each row, whether the earlier frame showed the same all over its pose."""
        is_new = self.changed | self.entered
        return np.array([not is_new[blocks].any() for blocks in self._under(rows)], bool)

    def changed_outside(self, rows: Rows) -> Mask:
        """`changed`, less the blocks under these rows' poses."""
        changed = self.changed.copy()
        for blocks in self._under(rows):
            changed[blocks] = False
        return changed

    def _under(self, rows: Rows) -> list[tuple[slice, slice]]:
        boxes = np.maximum(poses.upright_boxes(rows[:, row.POSE]) // self.block, 0).astype(int)
        return [np.s_[top : bottom + 1, left : right + 1] for left, top, right, bottom in boxes]


def panned(shift: Floats) -> Affine:
    camera = np.eye(3)
    camera[:2, 2] = shift
    return camera


def novelty(before: Reduced, now: Reduced, guess: Affine) -> Novelty:
    """The frames are of one size. `guess` is roughly the camera's motion between them."""
    block = now.cell * _BLOCK
    backwards: Affine = np.eye(3)
    expected = before.cells
    entered = np.zeros(now.levels[-1].shape, bool)
    if not _is_fixed(before, now):
        backwards, brightening = _aligned(before, now, _enlarged(np.linalg.pinv(guess), 1 / block))
        expected = _warped(before.cells, _enlarged(backwards, _BLOCK)) + np.float32(brightening)
        entered = np.isnan(_warped(before.levels[-1], backwards))
    changed = _count_changed(before.cells, expected, now.cells) >= _CHANGED_CELLS
    return Novelty(np.linalg.pinv(_enlarged(backwards, block)), block, changed, entered)


def _is_fixed(before: Reduced, now: Reduced) -> bool:
    """Nearly all of the picture is as it was, so the camera cannot have moved."""
    return bool(np.mean(np.abs(now.levels[-1] - before.levels[-1]) > _NOISE) < _MOVING_SHARE)


def _enlarged(affine: Affine, factor: float) -> Affine:
    """The same map, between pictures that are so many times as large."""
    larger = affine.copy()
    larger[:2, 2] *= factor
    return larger


def _aligned(before: Reduced, now: Reduced, guess: Affine) -> tuple[Affine, float]:
    """The map from `now` back to `before`, and the change of brightness: by Lucas and Kanade.

    That map, like the `guess` of it, is in blocks.
    """
    backwards = _enlarged(guess, 0.5 ** len(_OUTLIERS))
    brightening = 0.0
    for earlier, later, outliers in zip(before.levels, now.levels, _OUTLIERS, strict=True):
        backwards = _enlarged(backwards, 2)
        for outlier in outliers:
            expected = _warped(earlier, backwards)
            matrix, vector = _normal_equations(expected, later, brightening, outlier)
            damping = np.diag(1e-6 * np.diag(matrix) + 1e-3)  # a flat picture says nothing
            step = np.linalg.solve(matrix + damping, vector)
            correction = np.eye(3)
            correction[:2] += step[:6].reshape(2, 3)
            backwards = backwards @ correction
            brightening += step[6]
    return backwards, brightening


@compiled
def _warped(picture: Floats, backwards: Affine) -> Floats:
    """Each pixel is taken from where `backwards` puts it. It is NaN where that is outside."""
    height, width = picture.shape
    warped = np.full((height, width), np.nan, np.float32)
    for y in range(height):
        for x in range(width):
            u = backwards[0, 0] * (x + 0.5) + backwards[0, 1] * (y + 0.5) + backwards[0, 2] - 0.5
            v = backwards[1, 0] * (x + 0.5) + backwards[1, 1] * (y + 0.5) + backwards[1, 2] - 0.5
            if 0 <= u < width - 1 and 0 <= v < height - 1:
                left, top = np.uint32(u), np.uint32(v)
                rightwards = u - left
                upper = picture[top, left] * (1 - rightwards) + picture[top, left + 1] * rightwards
                lower = (
                    picture[top + 1, left] * (1 - rightwards)
                    + picture[top + 1, left + 1] * rightwards
                )
                warped[y, x] = upper + (v - top) * (lower - upper)
    return warped


@compiled
def _normal_equations(
    expected: Floats, now: Floats, brightening: float, outlier: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Of the least squares for a step: six numbers of an affine map, and then a brightness."""
    matrix = np.zeros((7, 7))
    vector = np.zeros(7)
    height, width = now.shape
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            across = (expected[y, x + 1] - expected[y, x - 1]) / 2
            down = (expected[y + 1, x] - expected[y - 1, x]) / 2
            error = now[y, x] - expected[y, x] - brightening
            if np.isnan(across + down + error):
                continue
            weight = 1 / (1 + (error / outlier) ** 2)
            slopes = (across * x, across * y, across, down * x, down * y, down, 1.0)
            for first in range(7):
                vector[first] += weight * slopes[first] * error
                for second in range(7):
                    matrix[first, second] += weight * slopes[first] * slopes[second]
    return matrix, vector


@compiled
def _count_changed(before: Floats, expected: Floats, now: Floats) -> NDArray[np.uint8]:
    """For each block, its cells that are not as expected. Nor as before, as a caption would be."""
    height, width = now.shape
    counts = np.zeros((math.ceil(height / _BLOCK), math.ceil(width / _BLOCK)), np.uint8)
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            if abs(now[y, x] - before[y, x]) > _CHANGED and _differs(expected, now, x, y):
                counts[y // _BLOCK, x // _BLOCK] += 1
    return counts


@compiled
def _differs(expected: Floats, now: Floats, x: int, y: int) -> bool:
    """Around a cell, since a thin line may have moved from one cell into the next."""
    difference = 0.0
    darkest = brightest = expected[y, x]
    for down in range(-1, 2):
        for across in range(-1, 2):
            value = expected[np.uint32(y + down), np.uint32(x + across)]
            difference += now[np.uint32(y + down), np.uint32(x + across)] - value
            darkest = min(darkest, value)
            brightest = max(brightest, value)
    return abs(difference) / 9 > _CHANGED + _EDGE_SLACK * (brightest - darkest)
