"""The one thread that runs the detector. Requests that wait together, and match, share a batch."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from jnn_deploy.detections import Detections
from jnn_deploy.detector import Detector
from jnn_deploy.engines.search import Search
from jnn_deploy.errors import DeviceError
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.query import Query


class Request(NamedTuple):
    frame: Pixels
    queries: tuple[Query, ...]
    search: Search
    answer: Future[Detections]


class Worker:
    """The app bounds how many requests reach it."""

    def __init__(self, detector: Detector, on_fault: Callable[[DeviceError], None]) -> None:
        self._detector, self._on_fault = detector, on_fault
        self._waiting: deque[Request] = deque()
        self._changed, self._closing = threading.Condition(), False
        self._thread = threading.Thread(target=self._run, name="jnn-serve", daemon=True)
        self._thread.start()

    def submit(
        self, frame: Pixels, queries: tuple[Query, ...], search: Search
    ) -> Future[Detections]:
        with self._changed:
            self._waiting.append(Request(frame, queries, search, Future()))
            self._changed.notify()
            return self._waiting[-1].answer

    def close(self) -> None:
        """After all that was submitted is answered."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while batch := self._take():
            self._answer([each for each in batch if each.answer.set_running_or_notify_cancel()])

    def _take(self) -> list[Request]:
        """The oldest, and those like it: a power of two of them, so that a GPU meets few shapes."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            kinds = [(each.frame.shape, each.queries, each.search) for each in self._waiting]
            alike = [n for n, kind in enumerate(kinds) if kind == kinds[0]]
            alike = alike[: self._detector.engine.max_batch]
            chosen = alike[: 1 << max(0, len(alike).bit_length() - 1)]
            batch = [self._waiting[n] for n in chosen]
            for n in reversed(chosen):
                del self._waiting[n]
            return batch

    def _answer(self, batch: list[Request]) -> None:
        if not batch:
            return
        try:
            frames, first = [each.frame for each in batch], batch[0]
            found = self._detector.detect_batch(frames, first.queries, **vars(first.search))
        except Exception as error:  # each request's own task raises it
            if isinstance(error, DeviceError):
                self._on_fault(error)
            for each in batch:
                each.answer.set_exception(error)
        else:
            for each, own in zip(batch, found, strict=True):
                each.answer.set_result(own)
