"""The engine contract on a CPU."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.engines.base import CpuBackend, Resident
from jnn_deploy.engines.contract import Bound, Engine, Handle, Job
from jnn_deploy.engines.finder.cpu import CpuFinder
from jnn_deploy.engines.finder.places import Spots
from jnn_deploy.imaging import postprocess
from jnn_deploy.imaging.frames import AnyFrame, Frame, HostFrame
from jnn_deploy.imaging.images import Color, Pixels
from jnn_deploy.imaging.preprocess import QuickScaler, prepare
from jnn_deploy.imaging.rows import Floats, Rows
from jnn_deploy.imaging.views import Rect, View, plan_views


class CpuEngine(Engine):
    """It takes one frame at a time: a CPU is no faster on a batch, and its caches prefer one."""

    device = "cpu"
    backend: CpuBackend

    def __init__(self, backend: CpuBackend) -> None:
        super().__init__(backend)
        self._local = threading.local()
        # A live search runs the finder's scout while another thread follows with its verifier.
        apart = self.manifest.finder is not None
        self._turns = {
            role: threading.RLock() if apart else self._lock for role in self.manifest.roles
        }
        threads = backend.threads  # they start on the first large frame
        self._helpers = ThreadPoolExecutor(threads, "jnn-resize") if threads > 1 else None

    def get_ready(self, frame: Frame, roi: Rect | None) -> None:
        # The exact resize is slow, and stalls an engine that has every core more than it saves.
        spare = self.precision != "fp32" or self.backend.threads < (os.cpu_count() or 1)
        if spare and not self.manifest.finder:
            (view,) = plan_views((frame.shape[1::-1],), self.manifest.frame_input, roi, None)
            frame.scaled[view.crop] = self._prepare(frame, view, "bgr")
        else:
            frame.convert()

    def submit(
        self, frames: Sequence[AnyFrame], bound: Bound, job: Job, stream: int | None = None
    ) -> Handle:
        on_host = cast(Sequence[HostFrame], frames)  # `to_frame` has refused the others
        if bound.bank:
            return Handle([self._finder(bound, job).search(frame) for frame in on_host])
        found: list[list[Rows]] = [[] for _ in frames]
        for view in self.views(frames, job.search):
            with self.timed("resize"):
                pixels = self._prepare(on_host[view.frame], view, job.search.color)
            for tensors, owners in bound.chunks:
                with self.timed("network"):
                    feeds = {self.manifest.frame_input.name: pixels, **tensors}
                    head = self.run("frame", feeds)["head"][0]
                with self.timed("boxes"):
                    mapping, conf = view.mapping(self.manifest.stride), job.conf[owners[:, 0]]
                    anchors = cast(Floats, tensors["anchors"])
                    rows = postprocess.decode(head, anchors, mapping, conf, owners)
                    found[view.frame].append(rows)
        with self.timed("boxes"):
            exclusive = job.search.exclusive
            return Handle([postprocess.select(rows, job.iou, exclusive) for rows in found])

    def revisit(
        self, frames: Sequence[AnyFrame], spots: Sequence[Spots], bound: Bound, job: Job
    ) -> list[Rows]:
        return self._finder(bound, job).revisit(cast(Sequence[HostFrame], frames), spots)

    def resident(self, array: NDArray[np.generic]) -> Resident:
        return array

    def close(self) -> None:
        helpers, self._helpers = self._helpers, None
        if helpers:
            helpers.shutdown()

    def _finder(self, bound: Bound, job: Job) -> CpuFinder:
        assert bound.bank
        return CpuFinder(self.run, self.timed, bound.bank, job.search, job.conf, job.iou)

    def _run(self, role: str, feeds: dict[str, Resident]) -> list[Floats]:
        with self._turns[role]:
            return self.backend.run(role, feeds)

    def _prepare(self, frame: HostFrame, view: View, color: Color) -> Pixels:
        left, top, right, bottom = view.crop
        scaler = self._scaler(right - left, bottom - top)
        if isinstance(frame, Frame):
            if view.crop in frame.scaled:
                return frame.scaled.pop(view.crop)
            if scaler and frame.decoded and frame.shape[:2] == (bottom - top, right - left):
                return scaler.prepare_decoded(frame.decoded)[None]
            frame, color = frame.bgr, "bgr"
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
