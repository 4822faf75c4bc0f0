"""Upright boxes, each a row of x1, y1, x2, y2."""

import numpy as np

from jnn_deploy.geometry.rows import Floats


def overlap(some: Floats, others: Floats) -> Floats:
    """The IoU of each box in `some` [N, 4] with each in `others` [M, 4], as [N, M]."""
    with np.errstate(invalid="ignore"):
        shared = _shared_area(some, others)
        return np.divide(shared, _areas(some)[:, None] + _areas(others) - shared)


def containment(some: Floats, others: Floats) -> Floats:
    """As `overlap`, but as a share of the smaller box: 1 if either lies inside the other."""
    with np.errstate(invalid="ignore"):
        smaller = np.minimum(_areas(some)[:, None], _areas(others))
        return np.divide(_shared_area(some, others), smaller)


def _shared_area(some: Floats, others: Floats) -> Floats:
    first = some.T[:, :, None]  # [4, N, 1]
    second = np.ascontiguousarray(others.T)[:, None]  # [4, 1, M]
    top_left = np.maximum(first[:2], second[:2])
    bottom_right = np.minimum(first[2:], second[2:])
    width, height = np.maximum(bottom_right - top_left, 0)
    return width * height


def _areas(boxes: Floats) -> Floats:
    left, top, right, bottom = boxes.T
    return (right - left) * (bottom - top)
