"""The stage that makes one ranking of several models' rows."""

from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.nms import nms
from jnn_deploy.geometry.rows import Rows
from jnn_deploy.imaging.frames import HostFrame
from jnn_deploy.search.stage import Stage


class Merging(Stage):
    def is_needed(self) -> bool:
        return len(self.context.models) > 1

    def __call__(self, frame: HostFrame | None, rows: Rows) -> Rows:
        if self.context.options.exclusive:  # each model has only suppressed among its own queries
            return rows[nms(rows[:, row.BOX], rows[:, row.LOGIT], self.context.iou)]
        return row.best_first(rows)
