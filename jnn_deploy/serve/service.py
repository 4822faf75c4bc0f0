"""What the routes share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import prometheus_client as prometheus
from starlette.requests import Request

from jnn_deploy.detector import Detector
from jnn_deploy.index.archive import Index
from jnn_deploy.options.model import as_keywords
from jnn_deploy.options.search import Search
from jnn_deploy.search.searcher import Searcher
from jnn_deploy.serve.cameras import Cameras
from jnn_deploy.serve.guard import Limits, Refusal, busy
from jnn_deploy.serve.store import Store

T = TypeVar("T")
_URGENT_ROOM = 4  # further requests that may be admitted when searches fill the queue


class Service:
    """`search` has the defaults of each request's search."""

    def __init__(
        self,
        detector: Detector,
        store: Store,
        search: Search,
        limits: Limits,
        cameras: Cameras | None = None,
        index: Index | None = None,
    ) -> None:
        self.detector = detector
        detector.warning_log.enabled = False
        self.store = store
        self.search = search
        self.limits = limits
        self.cameras = cameras
        self.index = index

        # Options and queries that the model cannot take are found now, not at the first request.
        detector.bind([], **as_keywords(search))
        store.encode_all(detector.encode)

        self.fault: Exception | None = None  # once set, every request gets it
        self.on_fault: Callable[[], None] = lambda: None
        self.is_stopping: Callable[[], bool] = lambda: False
        self.searcher = cameras.searcher if cameras else Searcher()
        self.helpers = ThreadPoolExecutor(2, "jnn-decode")
        self.counter = ThreadPoolExecutor(1, "jnn-count")  # a count takes seconds
        self.index_searcher = ThreadPoolExecutor(1, "jnn-index")  # and so may this
        self._admitted = 0
        self._make_metrics()
        if cameras:
            self.registry.register(cameras)
            cameras.start(self.fail)

    def _make_metrics(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        self.requests = prometheus.Counter(
            "jnn_requests", "Answers", ["route", "status"], registry=self.registry
        )
        self.seconds = prometheus.Histogram(
            "jnn_detect_seconds", "From body to boxes", registry=self.registry
        )
        queue = prometheus.Gauge("jnn_queue", "Requests in progress", registry=self.registry)
        queue.set_function(lambda: self._admitted)
        queries = prometheus.Gauge("jnn_queries", "Queries", registry=self.registry)
        queries.set_function(lambda: len(self.store.queries))

    def fail(self, error: Exception) -> None:
        self.fault = error
        self.on_fault()

    @contextmanager
    def admitted(self, urgent: bool = False) -> Iterator[None]:
        """Hold a slot in the queue, or refuse. An `urgent` request may go a little over it."""
        if self.fault:
            raise self.fault
        room = self.limits.queue + _URGENT_ROOM if urgent else self.limits.queue
        if self._admitted >= room:
            raise busy()
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def aside(self, work: Callable[[], T]) -> T:
        """On a helper thread, so that the event loop goes on."""
        return await asyncio.wrap_future(self.helpers.submit(work))

    def close(self) -> None:
        self.helpers.shutdown()
        self.counter.shutdown()
        self.index_searcher.shutdown()
        if self.cameras:
            self.cameras.close()
        self.searcher.close()


async def while_wanted(request: Request, work: Awaitable[T]) -> T:
    """If the client hangs up first, whatever of the work has not begun is withdrawn."""
    working = asyncio.ensure_future(work)
    hung_up = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise Refusal(499, "the client has gone", "wait for the answer")
        return working.result()
    finally:
        working.cancel()
        hung_up.cancel()
