"""The engine contract on a CPU."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import cast

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.engines import crowds
from jnn_deploy.engines.base import CpuBackend, HostArray, Resident
from jnn_deploy.engines.contract import Engine, Handle
from jnn_deploy.engines.host_ops import HostOps
from jnn_deploy.engines.lanes import as_lane, is_lane
from jnn_deploy.geometry.rows import ALIVE, LOGIT, Floats, Rows
from jnn_deploy.imaging.frames import AnyFrame, Frame, HostFrame
from jnn_deploy.imaging.images import Color, Pixels
from jnn_deploy.imaging.preprocess import QuickScaler, prepare
from jnn_deploy.imaging.views import Rect, View, plan_views
from jnn_deploy.methods.base import Bound, Job
from jnn_deploy.methods.capabilities import Narrowing, run_job

_MOST_FRAMES = 16  # side by side, for the sake of memory


class CpuEngine(Engine):
    """A call takes one frame at a time: a CPU is no faster on a batch."""

    device = "cpu"
    backend: CpuBackend

    def __init__(self, backend: CpuBackend) -> None:
        super().__init__(backend)
        self._local = threading.local()
        # A lock for each graph: a live search runs some while another thread tracks with others.
        self._graph_locks = defaultdict[str, AbstractContextManager[bool]](threading.RLock)
        self._helpers: ThreadPoolExecutor | None = None
        if backend.threads > 1:  # its threads start when they are first needed
            self._helpers = ThreadPoolExecutor(backend.threads, "jnn-helper")

    @property
    def lanes(self) -> int:
        """That the calling thread may keep busy."""
        return 1 if is_lane() else self.backend.lanes

    @property
    def frames_at_once(self) -> int:
        # Each graph is then held twice, which only a model of many light ones can afford.
        return min(self.backend.lanes, _MOST_FRAMES) if self.backend.hints.batched_roles else 1

    def get_ready(self, frame: Frame, roi: Rect | None) -> None:
        # The exact resize is slow, and stalls an engine that has every core more than it saves.
        resizes_quickly = self.precision != "fp32"
        has_spare_core = self.backend.threads < (os.cpu_count() or 1)
        if self.method.resizes and (resizes_quickly or has_spare_core):
            height, width, _ = frame.shape
            (view,) = plan_views(((width, height),), self.manifest.frame_input, roi, None)
            frame.scaled[view.crop] = self.resized(frame, view, "bgr")
        else:
            frame.convert()

    def submit(
        self, frames: Sequence[AnyFrame], bound: Bound, job: Job, stream: int | None = None
    ) -> Handle:
        bounded = isinstance(self.method, Narrowing)  # a crowd is then searched in parts
        ops = HostOps(self, cast(Sequence[HostFrame], frames), job, bounded)
        tables = cast(list[Rows], run_job(self.method, ops, bound, job))
        found = [rows[rows[:, LOGIT] > ALIVE] for rows in tables]
        if ops.overflowed and crowds.can_split(self, job):
            return Handle(crowds.search_again(self, frames, bound, job._replace(rejections=None)))
        if job.rejections is not None:
            job.rejections.add(ops.verified, found[0])
        return Handle(found, ops.overflowed)

    def resident(self, array: NDArray[np.generic]) -> Resident:
        return array

    def close(self) -> None:
        helpers = self._helpers
        self._helpers = None
        if helpers:
            helpers.shutdown()

    def _run(self, role: str, feeds: dict[str, Resident]) -> list[Floats]:
        arrays = cast(dict[str, HostArray], feeds)
        if is_lane() and self.backend.lanes > 1:
            return self.backend.run(role, arrays, one_core=True)
        with self._graph_locks[role]:
            return self.backend.run(role, arrays)

    def side_by_side(
        self, work: Callable[[Rows], Sequence[HostArray]], parts: Sequence[Rows], lanes: int
    ) -> list[Sequence[HostArray]]:
        """The results in order. The caller is a lane too, so it never waits for a busy helper."""
        if lanes == 1:
            return [work(part) for part in parts]
        done: dict[int, Sequence[HostArray]] = {}
        waiting = deque(enumerate(parts))

        def lane() -> None:
            while True:
                try:
                    number, part = waiting.popleft()
                except IndexError:
                    return
                with as_lane():
                    done[number] = work(part)

        helpers = self._helpers
        others = [helpers.submit(lane) for _ in range(lanes - 1)] if helpers else []
        try:
            lane()
        finally:
            waiting.clear()
            for other in others:
                if not other.cancel():
                    other.result()
        return [done[number] for number in range(len(parts))]

    def resized(self, frame: HostFrame, view: View, color: Color) -> Pixels:
        left, top, right, bottom = view.crop
        width = right - left
        height = bottom - top
        scaler = self._scaler(width, height)
        if isinstance(frame, Frame):
            if view.crop in frame.scaled:  # `get_ready` has done it
                return frame.scaled.pop(view.crop)
            is_whole_frame = frame.shape[:2] == (height, width)
            if scaler and frame.decoded and is_whole_frame:
                return scaler.prepare_decoded(frame.decoded)[None]
            frame = frame.bgr
            color = "bgr"
        part = frame[top:bottom, left:right]
        if scaler:
            return scaler.prepare(part, color)[None]
        return prepare(part, self.manifest.frame_input, color, self._helpers)[None]

    def _scaler(self, width: int, height: int) -> QuickScaler | None:
        """This thread's own, unless the resize must be the exact one."""
        if self.precision == "fp32" or not QuickScaler.takes(width, height):
            return None
        if not hasattr(self._local, "scaler"):
            self._local.scaler = QuickScaler(self.manifest.frame_input)
        return self._local.scaler
