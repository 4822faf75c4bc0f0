"""From the verifier's answers to final rows. cpp_ext/finder.cu does the same on a GPU."""

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.engines.finder import places
from jnn_deploy.engines.finder.bank import Bank
from jnn_deploy.engines.finder.places import Spots
from jnn_deploy.imaging import poses
from jnn_deploy.imaging.postprocess import Indices, greedy
from jnn_deploy.imaging.rows import QUERY, SCORE, Floats, Rows, make_rows
from jnn_deploy.imaging.views import Rect

SHAPE_SLACK = 0.55  # how far, as a logarithm, a window's shape may be from an example's
ANGLE_SLACK = 0.7  # radians beyond a query's rotation
LARGEST_STEP = 0.6
LEAST_LOGIT = -8.0
INSIDE = 0.75  # a box that shares this much of the smaller with a better one is a part of it
RIVALS = 0.4  # the overlap from which two boxes are of one thing
CEILING = 10.0  # no logit reaches it, so no score rounds to 1


def candidates(spots: Spots, likeness: Floats, bank: Bank) -> tuple[Indices, Indices]:
    """Pairs of spot and example: the proposer, and the examples most like the crop that fit."""
    fill = bank.traits["fill"]
    shape = np.log(spots[:, 2] / spots[:, 3])[:, None] - np.log(fill[:, 0] / fill[:, 1])
    turned = np.abs(poses.wrapped(spots[:, 4]))[:, None] - bank.traits["reach"]
    rank = np.where((np.abs(shape) < SHAPE_SLACK) & (turned < ANGLE_SLACK), likeness, -np.inf)
    rank[np.arange(len(spots)), spots[:, places.EXAMPLE].astype(int)] = np.inf
    best = np.argsort(-rank, 1, kind="stable")[:, : bank.spec.rivals]
    spot, slot = np.nonzero(np.take_along_axis(rank, best, 1) > -np.inf)
    return spot, best[spot, slot]


def for_following(
    pairs: tuple[Indices, Indices], expected: NDArray[np.bool_], bank: Bank, exclusive: bool
) -> tuple[Indices, Indices]:
    """Every expected example, and those of `pairs` that can change a followed query's score."""
    query, wanted = bank.traits["query"], np.zeros_like(expected)
    wanted[pairs] = True
    if not exclusive:
        wanted &= expected @ (query[:, None] == query)
    spot, example = np.nonzero(wanted | expected)
    return spot, example


def corrected(spots: Spots, answers: Floats, examples: Indices) -> Spots:
    """A row of each argument for each pair, to the spot where the verifier puts the thing."""
    windows = poses.moved(spots[:, places.WINDOW], answers[:, 1:].clip(-LARGEST_STEP, LARGEST_STEP))
    return np.column_stack([windows, answers[:, 0], examples]).astype(np.float32)


def things(spots: Spots, bank: Bank) -> poses.Poses:
    """The examples' own rectangles in those windows."""
    found = spots[:, places.WINDOW].copy()
    found[:, 2:4] *= bank.traits["fill"][spots[:, places.EXAMPLE].astype(int)]
    found[:, 4] = poses.wrapped(found[:, 4])
    return found


def spots_of(found: poses.Poses, examples: Indices, bank: Bank) -> Spots:
    """The inverse of `things`."""
    spots = np.column_stack([found, np.zeros(len(found)), examples]).astype(np.float32)
    spots[:, 2:4] /= bank.traits["fill"][examples]
    return spots


def judged(
    spots: Spots, bank: Bank, region: Rect, conf: Floats, iou: float, exclusive: bool
) -> Rows:
    """One box for each thing and query, its score lowered by its rivals'; then the threshold."""
    spots = places.ranked(spots[spots[:, places.LOGIT] > LEAST_LOGIT])
    traits = bank.traits[spots[:, places.EXAMPLE].astype(int)]
    found, side = things(spots, bank), 2 * traits["query"] + traits["unlike"]

    def clash(some: Indices, others: Indices) -> NDArray[np.bool_]:
        a, b = found[some, None], found[others]
        shared, areas = poses.shared_area(a, b), (poses.area(a), poses.area(b))
        nested = (shared > INSIDE * np.minimum(*areas)) & (side[some, None] == side[others])
        return nested | (shared >= iou * (areas[0] + areas[1] - shared))

    kept = greedy(np.arange(len(spots)), lambda a, b: clash(a, b) & (side[a, None] == side[b]))
    logits = _against_rivals(spots[kept, places.LOGIT], found[kept], traits[kept], exclusive)
    logits = np.tanh((logits * bank.spec.gain + bank.spec.offset) / CEILING, dtype=np.float32)
    logits *= CEILING
    order = np.argsort(-logits, kind="stable")
    order = order[traits["unlike"][kept[order]] == 0]
    kept, logits = kept[order], logits[order]

    placed = found[kept] + np.array([*region[:2], 0, 0, 0], np.float32)
    boxes = poses.upright_boxes(placed).clip(region[:2] * 2, region[2:] * 2)
    rows = make_rows(boxes, logits, traits["query"][kept], traits["number"][kept], placed)
    passed = (rows[:, SCORE] > conf[rows[:, QUERY].astype(int)]) & (
        boxes[:, 2:] > boxes[:, :2]
    ).all(1)
    order = np.flatnonzero(passed)
    return rows[greedy(order, lambda a, b: clash(kept[a], kept[b])) if exclusive else order]


def _against_rivals(
    logits: Floats, found: poses.Poses, traits: NDArray[np.void], exclusive: bool
) -> Floats:
    """A softmax over "nothing" and the rivals at one place, as a logit again."""
    query, unlike = traits["query"], traits["unlike"] > 0
    if not (exclusive or unlike.any()):
        return logits
    lowered = logits.copy()
    for start in range(0, len(logits), 256):
        part = slice(start, start + 256)
        own = query[part, None] == query
        rivals = np.where(own, unlike, ~unlike & exclusive)
        rivals &= poses.overlap(found[part, None], found) > RIVALS
        lowered[part] -= np.log1p((rivals * np.exp(np.minimum(logits, 60))).sum(1))
    return lowered
