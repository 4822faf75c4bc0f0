"""The stage that applies a search's limits on the size, place and number of its boxes."""

import numpy as np

from jnn_deploy.geometry.rows import POSE, Rows
from jnn_deploy.imaging.frames import HostFrame
from jnn_deploy.methods.limits import SIZE_SLACK
from jnn_deploy.search.stage import Stage


class Limiting(Stage):
    def is_needed(self) -> bool:
        options = self.context.options
        return bool(options.ignore or options.min_size or options.max_size or options.max_det)

    def __call__(self, frame: HostFrame | None, rows: Rows) -> Rows:
        """The rows are best first."""
        options = self.context.options
        poses = rows[:, POSE]
        size = poses[:, 2:4].max(1)
        large_enough = size * SIZE_SLACK >= (options.min_size or 0)
        small_enough = size <= (options.max_size or np.inf) * SIZE_SLACK
        boxes = np.reshape(options.ignore, (-1, 4))
        centres = poses[:, None, :2]
        inside = np.all((centres >= boxes[:, :2]) & (centres < boxes[:, 2:]), axis=2)
        ignored = np.any(inside, axis=1)
        return rows[large_enough & small_enough & ~ignored][: options.max_det]
