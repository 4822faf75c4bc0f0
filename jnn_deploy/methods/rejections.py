"""The candidates that earlier searches of a video have rejected, so that the next need not."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.geometry import poses
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Rows

_SAME_PLACE = 0.5  # the overlap at which a candidate is one that was rejected
_RISE = 1.0  # unless its proposal logit has risen by this much
_WEAK = -1.0  # a proposal logit
_NEAR = 0.2  # a candidate that overlaps a row of the result this much was not rejected
_MOST = 1024  # the newest are kept


@dataclass
class Rejections:
    """For one frame, in its pixels. Its search adds to the rows."""

    rows: Rows = field(default_factory=row.no_rows)
    # For candidates: whether the last whole search saw all their pixels as they are now.
    was_searched: Callable[[Rows], NDArray[np.bool_]] | None = None

    def rule_out(self, candidates: Rows) -> NDArray[np.bool_]:
        """For each: it was rejected already, or is weak and on pixels that were searched."""
        overlaps = poses.overlap(candidates[:, None, row.POSE], self.rows[:, row.POSE])
        has_risen = candidates[:, None, row.LOGIT] > self.rows[:, row.LOGIT] + _RISE
        rejected = np.count_nonzero((overlaps > _SAME_PLACE) & ~has_risen, axis=1) > 0
        if self.was_searched is None:
            return rejected
        # Most weak candidates are different ones in each frame, though the pixels are the same.
        is_weak = candidates[:, row.LOGIT] < _WEAK
        return rejected | (is_weak & self.was_searched(candidates))

    def add(self, verified: Rows, found: Rows) -> None:
        """`found` is what came of them, down to scores far under the threshold."""
        overlaps = poses.overlap(verified[:, None, row.POSE], found[:, row.POSE])
        rejected = verified[~(overlaps > _NEAR).any(1)]
        self.rows = np.concatenate([self.rows, rejected])[-_MOST:]
