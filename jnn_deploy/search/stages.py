"""The stages after the models, in order. Adding one takes a file and a row of `STAGES`."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.engines.contract import Engine, Handle
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Rows
from jnn_deploy.imaging.frames import AnyFrame
from jnn_deploy.methods.base import Job
from jnn_deploy.search import nearest
from jnn_deploy.search.bound_model import BoundModel
from jnn_deploy.search.identification import Identification
from jnn_deploy.search.limiting import Limiting
from jnn_deploy.search.merging import Merging
from jnn_deploy.search.nearest import Found
from jnn_deploy.search.refinement import Refinement
from jnn_deploy.search.stage import MODEL, Stage, StageContext

STAGES: list[type[Stage]] = [
    Refinement,
    Identification,
    Merging,
    Limiting,  # last, since `max_det` counts final boxes
]


class StageChain:
    """The stages that one search needs."""

    def __init__(self, context: StageContext) -> None:
        self.context = context
        stages = [stage_class(context) for stage_class in STAGES]
        self.stages = [stage for stage in stages if stage.is_needed()]
        self.reads_pixels = any(stage.reads_pixels for stage in self.stages)

    def job_for(self, model: BoundModel) -> Job:
        job = model.job(self.context.model_conf)
        for stage in self.stages:
            job = stage.adjust(model, job)
        return job

    def finish(self, frame: AnyFrame | None, found: Sequence[Rows]) -> Rows:
        """One frame's final rows, from what each model's engine found in it."""
        tables = []
        for number, (model, table) in enumerate(zip(self.context.models, found, strict=True)):
            table = model.with_class_ids(table)
            table[:, MODEL] = number
            tables.append(table)
        rows = np.concatenate(tables)
        pixels = None
        if self.reads_pixels:
            assert frame is not None
            pixels = self.context.models[0].engine.on_host(frame, self.context.options.color)
        for stage in self.stages:
            rows = stage(pixels, rows)
        rows[:, MODEL] = 0
        return rows

    def found(self, rows: Rows) -> Found:
        """From the rows that `finish` gave."""
        return Found(rows, nearest.best_of_each(rows))


class NearestChain(StageChain):
    """It also learns how near each query came. The last step is on the host."""

    def __init__(self, context: StageContext, floor: float = nearest.FLOOR) -> None:
        super().__init__(nearest.lowered(context, floor))
        self._asked = context

    def found(self, rows: Rows) -> Found:
        return nearest.split(rows, self._asked)


class SearchHandle(Handle):
    """For a search. This one's rows are known already."""

    def found(self) -> list[Found]:
        """As `wait`, with each query's best candidate."""
        return [Found(rows, nearest.best_of_each(rows)) for rows in self.wait()]


class StagedHandle(SearchHandle):
    """The engines' work on some frames, with the stages still to be applied."""

    def __init__(
        self, engine: Engine, chain: StageChain, handles: list[Handle], frames: Sequence[AnyFrame]
    ) -> None:
        """There is a handle for each model. Results on a GPU go to that of `engine`."""
        super().__init__([])
        self._engine = engine
        self._chain = chain
        self._handles = handles
        self._frame_count = len(frames)
        self._found: list[Found] | None = None
        if chain.reads_pixels:  # now, since the caller may reuse its arrays once it has submitted
            self._found = self._finished(frames)

    def wait(self) -> list[Rows]:
        return [each.rows for each in self.found()]

    def found(self) -> list[Found]:
        if self._found is None:
            self._found = self._finished([None] * self._frame_count)
        return self._found

    def on_device(self, ids: NDArray[np.integer] | None = None) -> list[DeviceArray]:
        on_gpu = self._engine.stream is not None
        if on_gpu and self._chain.stages:  # they run on the host, so the rows go there and back
            arrays = [self._engine.resident(rows[:, : row.PUBLIC_WIDTH]) for rows in self.wait()]
            return cast(list[DeviceArray], arrays)
        return self._handles[0].on_device(self._chain.context.models[0].class_ids)

    def _finished(self, frames: Sequence[AnyFrame | None]) -> list[Found]:
        by_model = [handle.wait() for handle in self._handles]
        overflowed = any(handle.overflowed for handle in self._handles)
        found = []
        for number, frame in enumerate(frames):
            rows = self._chain.finish(frame, [tables[number] for tables in by_model])
            found.append(self._chain.found(rows)._replace(overflowed=overflowed))
        return found
