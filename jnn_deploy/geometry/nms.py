"""Greedy non-maximum suppression."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.geometry.rows import Floats

Indices = NDArray[np.intp]
Measure = Callable[[Floats, Floats], Floats]  # of each pair of boxes, as `overlap` is
_BLOCK = 48  # boxes that are compared with each other at a time


def nms(boxes: Floats, scores: Floats, iou: float, measure: Measure = overlap) -> Indices:
    """Indices of the boxes kept, best first. Of equal scores, the earlier box wins.

    To keep the tables small, the best few are compared with each other first, and their survivors
    then thin out the rest.
    """

    def suppresses(some: Indices, others: Indices) -> NDArray[np.bool_]:
        return measure(boxes[some], boxes[others]) >= np.float32(iou)

    order = np.argsort(-scores, kind="stable")
    kept = [order[:0]]
    while len(order):
        block = order[:_BLOCK]
        rest = order[_BLOCK:]
        table = suppresses(block, block)
        survives = np.ones(len(block), bool)
        for n in np.flatnonzero(np.triu(table, 1).any(1)):
            if survives[n]:
                survives[n + 1 :] &= ~table[n, n + 1 :]
        survivors = block[survives]
        kept.append(survivors)
        order = rest[~suppresses(survivors, rest).any(0)]
    return np.concatenate(kept)
