"""Hides boxes in a picture, so that neither a person nor a detector can tell what was there.

A box is filled with a blur of its surroundings. A blur of the object itself would leave a blob of
its colour and shape, which is enough to find it again.
"""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.imaging.images import Pixels

_MARGIN = 0.15  # of a box's size: this much around it is hidden as well
_LEAST_MARGIN = 4  # pixels
_CELLS = 5  # along a box and its margins: the blur has no finer detail
_LEAST_WEIGHT = 1e-4  # of a hidden pixel, which counts only where a box fills the picture


def blur_boxes(pixels: Pixels, boxes: NDArray[np.floating]) -> Pixels:
    """A copy. Each box and its margin are hidden wholly, and the blur fades out beyond that."""
    blurred = np.array(pixels, order="C")
    for box in boxes.tolist():
        _blur_box(blurred, *box)
    return blurred


def _blur_box(pixels: Pixels, left: float, top: float, right: float, bottom: float) -> None:
    size = math.sqrt(max(right - left, 1) * max(bottom - top, 1))
    margin = max(_MARGIN * size, _LEAST_MARGIN)
    rows, row_weights = _strip(top, bottom, margin, len(pixels))
    columns, column_weights = _strip(left, right, margin, pixels.shape[1])
    area = pixels[rows, columns]
    if area.size == 0:
        return
    hidden = np.outer(row_weights, column_weights).astype(np.float32)
    height, width = hidden.shape
    cell_side = (size + 4 * margin) / _CELLS
    grid = (math.ceil(width / cell_side), math.ceil(height / cell_side))
    coarse = _spread_inwards(area, 1 - hidden + _LEAST_WEIGHT, grid)
    smooth = Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)
    patch = Image.fromarray(area)
    patch.paste(smooth, mask=Image.fromarray((255 * hidden).round().astype(np.uint8)))
    area[:] = np.asarray(patch)


def _spread_inwards(area: Pixels, weights: NDArray[np.float32], grid: tuple[int, int]) -> Pixels:
    """A colour for each cell of the grid: a mean of the area's pixels, the nearer the more."""

    def by_cell(plane: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(Image.fromarray(plane).resize(grid, Image.Resampling.BOX)).ravel()

    sums = np.column_stack([by_cell(weights * area[..., channel]) for channel in range(3)])
    columns, rows = grid
    cells = np.indices((rows, columns)).reshape(2, -1).T
    squared_distances = ((cells[:, None] - cells) ** 2).sum(2)
    nearness = 1 / (1 + squared_distances) ** 2
    colours = (nearness @ sums) / (nearness @ by_cell(weights))[:, None]
    return colours.round().clip(0, 255).astype(np.uint8).reshape(rows, columns, 3)


def _strip(
    start: float, stop: float, margin: float, length: int
) -> tuple[slice, NDArray[np.floating]]:
    """Along one axis: the pixels that change, and how much of the blur each one gets."""
    first = min(max(0, math.floor(start - 2 * margin)), length)
    last = min(max(0, math.ceil(stop + 2 * margin)), length)
    centres = np.arange(first, last) + 0.5
    outside = np.maximum(start - centres, centres - stop)
    return slice(first, last), np.clip(2 - outside / margin, 0, 1)
