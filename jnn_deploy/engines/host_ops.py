"""A method's primitives on a CPU, where every table is just as long as it needs to be."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, cast

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.bundle.manifest import Manifest
from jnn_deploy.engines.base import HostArray
from jnn_deploy.geometry import postprocess
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.decoding import decode, place_boxes
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.geometry.suppression import SURE, Rule, suppressed, suppressed_with_limits
from jnn_deploy.imaging.frames import HostFrame
from jnn_deploy.imaging.images import Color, Pixels
from jnn_deploy.imaging.octaves import Atlas, Octaves
from jnn_deploy.imaging.views import Rect, View
from jnn_deploy.methods.base import Job
from jnn_deploy.methods.ops import Array, Cells, Ops

_CROPS_PER_RUN = 32  # at most. Each run of a graph has a fixed cost, so fewer are slower.


class HostEngine(Protocol):
    """What these primitives need of `CpuEngine`."""

    manifest: Manifest

    @property
    def lanes(self) -> int: ...

    def run(self, role: str, known: Mapping[str, Array]) -> dict[str, Floats]: ...

    def resized(self, frame: HostFrame, view: View, color: Color) -> Pixels: ...

    def side_by_side(
        self, work: Callable[[Rows], Sequence[HostArray]], parts: Sequence[Rows], lanes: int
    ) -> list[Sequence[HostArray]]: ...

    def timed(self, step: str, lanes: int = 1) -> AbstractContextManager[None]: ...


class HostOps(Ops[np.ndarray]):
    def __init__(
        self, engine: HostEngine, frames: Sequence[HostFrame], job: Job, bounded: bool
    ) -> None:
        """With `bounded`, a table has only as much room as on a GPU."""
        self.sizes = tuple((frame.shape[1], frame.shape[0]) for frame in frames)
        self.overflowed = False  # a table had no room for a sure row
        self.verified = row.no_rows()  # the candidates that `without_rejected` has let through
        self._engine = engine
        self._bounded = bounded
        self._frames = frames
        self._color = job.search.color
        self._rejections = job.rejections
        self._pyramids: dict[int, Octaves] = {}  # by frame
        self._lanes = 1  # threads at work, among which a step's time is shared

    def run(self, role: str, known: Mapping[str, Array]) -> dict[str, Floats]:
        with self._engine.timed(f"{role} graph", self._lanes):
            return self._engine.run(role, known)

    def resize(self, views: Sequence[View]) -> Pixels:
        (view,) = views
        with self._engine.timed("resize"):
            return self._engine.resized(self._frames[view.frame], view, self._color)

    def atlas(self, frame: int, region: Rect, layout: Atlas) -> Pixels:
        self._pyramids.pop(frame - 1, None)  # a search is done with one frame before the next
        with self._engine.timed("pyramid"):
            return self._pyramid(frame, region).atlas(layout)[None]

    def warp(self, regions: Sequence[Rect], windows: Rows, side: int, widening: float) -> Pixels:
        poses = windows[:, row.POSE] * np.array([1, 1, widening, widening, 1], np.float32)
        frames = windows[:, row.FRAME].astype(int)
        crops = np.empty((len(poses), side, side, 3), np.uint8)
        with self._engine.timed("warp", self._lanes):
            for frame in np.unique(frames).tolist():
                own = frames == frame
                crops[own] = self._pyramid(frame, regions[frame]).crops(poses[own], (side, side))
        return crops

    def suppress(
        self, rows: Rows, rule: Rule, limit: Array | float = 0.0, bucket: str = ""
    ) -> Rows:
        with self._engine.timed("suppress"):
            if self._bounded:
                kept, overflowed = suppressed_with_limits(rows, rule, cast(float, limit))
                self.overflowed |= overflowed
            else:
                kept = suppressed(rows, rule, cast(float, limit))
        return kept if len(kept) else row.dead_rows(1)  # not every library bears an empty tensor

    def run_for_chosen(
        self,
        role: str,
        known: Mapping[str, Array],
        indices: Mapping[str, np.ndarray],
        chosen: Floats,
    ) -> Floats:
        wanted = chosen.ravel() >= 0
        wanted[0] |= not wanted.any()  # a graph cannot run on no rows
        wanted_indices = {name: each[wanted] for name, each in indices.items()}
        (computed,) = self.run(role, {**known, **wanted_indices}).values()
        output = np.zeros((len(wanted), computed.shape[1]), np.float32)
        output[wanted] = computed
        return output

    def without_rejected(self, candidates: Rows, region: Rect) -> Rows:
        if self._rejections is None or self.is_empty(candidates):
            return candidates
        in_frame = candidates.copy()
        in_frame[:, row.POSE][:, :2] += region[:2]
        is_new = ~self._rejections.rule_out(in_frame)
        self.verified = in_frame[is_new]
        return candidates[is_new] if is_new.any() else row.dead_rows(1)

    def capacity_for(self, values: Floats, above: float, most: int) -> int:
        return min(int(np.count_nonzero(values > above)) + 1, most)  # the last row is then dead

    def note_if_full(self, rows: Rows) -> None:
        self.overflowed |= bool(rows[-1, row.LOGIT] > SURE)

    def is_empty(self, rows: Rows) -> bool:
        return bool(rows[0, row.LOGIT] < row.ALIVE)

    def is_full(self, rows: Rows) -> bool:
        return bool(rows[-1, row.LOGIT] > row.ALIVE)

    def in_batches(
        self, work: Callable[[Rows], Sequence[np.ndarray]], rows: Rows
    ) -> list[np.ndarray]:
        lanes = min(self._engine.lanes, len(rows))
        runs_per_lane = math.ceil(len(rows) / lanes / _CROPS_PER_RUN)
        batches = np.array_split(rows, lanes * runs_per_lane)
        self._lanes = lanes
        try:
            return self.joined(self._engine.side_by_side(work, batches, lanes))
        finally:
            self._lanes = 1

    def joined(self, parts: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    def cells(self, conf: Array, iou: Array | float, exclusive: bool, most: int) -> "_Cells":
        frames = len(self._frames)
        return _Cells(self._engine, frames, cast(Floats, conf), cast(float, iou), exclusive)

    def _pyramid(self, frame: int, region: Rect) -> Octaves:
        if frame not in self._pyramids:
            self._pyramids[frame] = Octaves(self._frames[frame], self._color, region)
        return self._pyramids[frame]


class _Cells(Cells[np.ndarray]):
    def __init__(
        self, engine: HostEngine, frames: int, conf: Floats, iou: float, exclusive: bool
    ) -> None:
        self._engine = engine
        self._conf = conf
        self._iou = iou
        self._exclusive = exclusive
        self._found: list[list[Rows]] = [[] for _ in range(frames)]

    def decode(
        self, head: Floats, anchors: Array, owners: NDArray[np.int32], views: Sequence[View]
    ) -> None:
        (view,) = views
        with self._engine.timed("boxes"):
            conf = self._conf[owners[:, 0]]
            mapping = view.mapping(self._engine.manifest.stride)
            rows = decode(head[0], cast(Floats, anchors), mapping, conf, owners)
        self._found[view.frame].append(rows)

    def add_boxes(
        self, boxes: Floats, logits: Floats, owners: NDArray[np.int32], views: Sequence[View]
    ) -> None:
        (view,) = views
        with self._engine.timed("boxes"):
            conf = self._conf[owners[:, 0]]
            rows = place_boxes(boxes[0], logits[0], view.mapping(1), conf, owners)
        self._found[view.frame].append(rows)

    def selected(self) -> list[Rows]:
        with self._engine.timed("boxes"):
            return [postprocess.select(rows, self._iou, self._exclusive) for rows in self._found]
