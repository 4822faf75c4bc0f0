"""A detection as one row of float32: what engines give. cpp_ext/rows.cu has the same struct."""

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.geometry import poses

Floats = NDArray[np.float32]
Rows = Floats  # [n, WIDTH]

BOX = slice(0, 4)  # x1, y1, x2, y2
SCORE = 4  # a probability
QUERY = 5
EXAMPLE = 6  # its number within the query
LOGIT = 7  # rows are ranked by this, since it does not saturate
POSE = slice(8, 13)
SKEW = slice(13, 16)  # see `poses.corners`
VARIANT = 16  # which form of the example it is; the odd ones are mirrored
GROUP = 17  # some rules suppress only within a group
FRAME = 18  # its position in the batch; no row suppresses one of another frame
WIDTH = 20  # the last column is scratch space
PUBLIC_WIDTH = 6  # the first columns, which `on_device` gives

CEILING = 10.0  # no calibrated logit passes it, so no score rounds to 1
DEAD = -1e4  # the logit of the rows that pad a table to a fixed length
ALIVE = -1e3  # a row whose logit is above this is not padding
_LEAST_SCORE = 1e-7  # float32 can still tell this much less than 1 from 1


def no_rows() -> Rows:
    return np.empty((0, WIDTH), np.float32)


def dead_rows(count: int) -> Rows:
    """Padding. Each row has a pose of unit size, so that no arithmetic on it divides by zero."""
    rows = np.zeros((count, WIDTH), np.float32)
    rows[:, LOGIT] = DEAD
    rows[:, POSE] = (0, 0, 1, 1, 0)
    return rows


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def logit(scores: Floats) -> Floats:
    """The reverse of `sigmoid`, finite even for a score of 0 or 1."""
    scores = scores.clip(_LEAST_SCORE, 1 - _LEAST_SCORE)
    return np.log(scores / (1 - scores))


def make_rows(
    boxes: Floats,
    logits: Floats,
    queries: NDArray[np.integer],
    examples: NDArray[np.integer],
    turned: poses.Poses | None = None,
) -> Rows:
    pose = poses.from_boxes(boxes) if turned is None else turned
    columns = [boxes, sigmoid(logits), queries, examples, logits, pose]
    rest = np.zeros((len(boxes), WIDTH - POSE.stop))
    return np.column_stack([*columns, rest]).astype(np.float32)


def widened(public: Floats) -> Rows:
    """From the six public columns: upright, and of each query's first example."""
    rows = np.zeros((len(public), WIDTH), np.float32)
    rows[:, :PUBLIC_WIDTH] = public
    rows[:, LOGIT] = public[:, SCORE]  # it ranks them in the same order
    rows[:, POSE] = poses.from_boxes(public[:, BOX])
    return rows


def with_logit(one_row: Floats, new_logit: float) -> Floats:
    """A copy, with the score that goes with it."""
    changed = one_row.copy()
    changed[LOGIT] = new_logit
    changed[SCORE] = 1 / (1 + np.exp(-new_logit))
    return changed


def best_first(rows: Rows) -> Rows:
    return rows[np.argsort(-rows[:, LOGIT], kind="stable")]
