"""Sorting with greedy suppression, for tables of rows. cpp_ext/suppress.cu is the GPU's."""

import math
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from jnn_deploy._support.compiled import compiled
from jnn_deploy.geometry import poses
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats, Rows

MOST_RANKED = 16_384  # the best rows of a table, which go on to suppression
MOST_KEPT = 4096  # survivors of suppression
SURE = 0.0  # a table has overflowed if it had no room for a row with a higher logit
SAME_ANGLE = 0.7  # two poses are at about one angle if the cosine between them is above this
INSIDE = 0.75  # two poses are nested if they share this much of the smaller one
# A match with under this share of a larger one's area must lead it by this logit to suppress it.
SPECK_AREA = 0.15
SPECK_LEAD = 3.0
# Two queries' poses are an object and a part of it, such as a pack and its logo, if they share
# this much of the smaller one, and that has under this share of the other's area.
PART_INSIDE = 0.9
PART_AREA = 0.55


class Rule(IntEnum):
    """When a row suppresses a worse one of its frame, given a limit on their overlap."""

    NEVER = 0
    BOXES = 1  # in one group, by their upright boxes
    SAME_PLACE = 2  # by their poses, if those are at about one angle
    SAME_GROUP = 3  # in one group, by their poses; or if one is a part of the other
    ANY_GROUP = 4  # as that, and by their poses across groups unless one is a part


def suppressed_with_limits(rows: Rows, rule: Rule, limit: float) -> tuple[Rows, bool]:
    """As `suppressed`, with the room that a GPU has. The flag says whether that overflowed."""
    ranked = row.best_first(rows[rows[:, row.LOGIT] > row.ALIVE])
    kept = suppressed(ranked[:MOST_RANKED], rule, limit)
    left_out = np.concatenate([ranked[MOST_RANKED:, row.LOGIT], kept[MOST_KEPT:, row.LOGIT]])
    return kept[:MOST_KEPT], bool((left_out > SURE).any())


def suppressed(rows: Rows, rule: Rule, limit: float) -> Rows:
    """The rows that no better one suppresses, best first, less padding. Ties go to the earlier."""
    rows = row.best_first(rows[rows[:, row.LOGIT] > row.ALIVE])
    if rule == Rule.NEVER or len(rows) < 2:
        return rows
    outlines = poses.from_boxes(rows[:, row.BOX]) if rule == Rule.BOXES else rows[:, row.POSE]
    outlines = np.ascontiguousarray(outlines)
    edges = np.ascontiguousarray(poses.upright_boxes(outlines).T)
    return rows[_survivors(rows, outlines, edges, int(rule), np.float32(limit))]


@compiled
def _survivors(
    rows: Rows, outlines: poses.Poses, edges: Floats, rule: int, limit: np.float32
) -> NDArray[np.bool_]:
    """The rule compares `outlines`. `edges` are those of their boxes, as [4, rows]."""
    alive = np.ones(len(rows), np.bool_)
    touching = np.empty(len(rows), np.bool_)
    for worse in range(len(rows)):
        _find_touching(edges, worse, touching)  # few do, and only those are measured
        for better in range(worse):
            is_near = touching[better] and alive[better]
            if is_near and _suppresses(rows, outlines, better, worse, rule, limit):
                alive[worse] = False
                break
    return alive


@compiled
def _find_touching(edges: Floats, box: int, touching: NDArray[np.bool_]) -> None:
    """Among the boxes before this one. It has no branch, so that it is vectorised."""
    left = edges[0, box]
    top = edges[1, box]
    right = edges[2, box]
    bottom = edges[3, box]
    for other in range(box):
        across = (edges[0, other] <= right) & (edges[2, other] >= left)
        touching[other] = across & (edges[1, other] <= bottom) & (edges[3, other] >= top)


@compiled
def _suppresses(
    rows: Rows, outlines: poses.Poses, better: int, worse: int, rule: int, limit: np.float32
) -> bool:
    if rows[better, row.FRAME] != rows[worse, row.FRAME]:
        return False
    first = outlines[better]
    second = outlines[worse]
    first_area = first[2] * first[3]
    second_area = second[2] * second[3]
    shared = _shared_area(first, second)
    overlapping = shared >= limit * (first_area + second_area - shared)
    same_group = rows[better, row.GROUP] == rows[worse, row.GROUP]
    if rule == Rule.BOXES.value:
        return same_group and overlapping
    if rule == Rule.SAME_PLACE.value:
        return overlapping and math.cos(first[4] - second[4]) > SAME_ANGLE

    smaller = min(first_area, second_area)
    larger = max(first_area, second_area)
    if same_group:
        lead = rows[better, row.LOGIT] - rows[worse, row.LOGIT]
        is_speck = first_area < SPECK_AREA * second_area and lead < SPECK_LEAD
        return overlapping or (shared > INSIDE * smaller and not is_speck)
    is_a_part = shared > PART_INSIDE * smaller and smaller < PART_AREA * larger
    return rule == Rule.ANY_GROUP.value and overlapping and not is_a_part


@compiled
def _shared_area(first: poses.Poses, second: poses.Poses) -> np.float32:
    """`poses.shared_area` for one pair."""
    dx = second[0] - first[0]
    dy = second[1] - first[1]
    cos = math.cos(first[4])
    sin = math.sin(first[4])
    sine_between = math.sin(second[4] - first[4])
    swap = sine_between * sine_between
    width = second[2] + swap * (second[3] - second[2])
    height = second[3] + swap * (second[2] - second[3])
    across = _shared_length(dx * cos - dy * sin, first[2], width)
    down = _shared_length(dx * sin + dy * cos, first[3], height)
    return min(across * down, second[2] * second[3])


@compiled
def _shared_length(distance: np.float32, first: np.float32, second: np.float32) -> np.float32:
    length = (first + second) / np.float32(2) - abs(distance)
    return max(np.float32(0), min(length, first, second))


def is_part(first: poses.Poses, second: poses.Poses) -> NDArray[np.bool_]:
    """Whether either is a part of the other. The two arguments broadcast."""
    smaller = np.minimum(poses.area(first), poses.area(second))
    larger = np.maximum(poses.area(first), poses.area(second))
    is_inside = poses.shared_area(first, second) > PART_INSIDE * smaller
    return is_inside & (smaller < PART_AREA * larger)
