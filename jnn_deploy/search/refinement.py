"""The stage of the option `refine`: a method aligns its boxes to the pixels, and scores again."""

from dataclasses import replace

import numpy as np

from jnn_deploy.geometry.rows import Rows
from jnn_deploy.imaging.frames import HostFrame
from jnn_deploy.methods.base import Job
from jnn_deploy.methods.capabilities import Refining
from jnn_deploy.search.bound_model import BoundModel
from jnn_deploy.search.stage import MODEL, Stage, above

_REFINED_FROM = 0.01  # refining changes scores, so an engine must also give what falls short


class Refinement(Stage):
    reads_pixels = True

    def is_needed(self) -> bool:
        return self.context.options.refine

    def adjust(self, model: BoundModel, job: Job) -> Job:
        if not isinstance(model.engine.method, Refining):
            return job
        return job._replace(
            conf=np.minimum(np.asarray(job.conf), _REFINED_FROM),
            # It is refining that tells look-alikes apart, so the engine must keep each of them.
            search=replace(job.search, exclusive=False),
        )

    def __call__(self, frame: HostFrame | None, rows: Rows) -> Rows:
        assert frame is not None
        tables = [
            self._refined(model, frame, rows[rows[:, MODEL] == number])
            for number, model in enumerate(self.context.models)
        ]
        return np.concatenate(tables)

    def _refined(self, model: BoundModel, frame: HostFrame, rows: Rows) -> Rows:
        method = model.engine.method
        if not isinstance(method, Refining):
            return rows
        refined = method.refined(model.bound, model.with_query_numbers(rows), frame, model.options)
        return above(model.with_class_ids(refined), self.context.model_conf)
