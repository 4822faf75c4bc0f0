"""`Stream`: a detector on one source or many, with decoding and inference running ahead."""

import logging
import threading
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Protocol

from jnn_deploy._support.names import canonical
from jnn_deploy.errors import JnnError
from jnn_deploy.methods.base import Method
from jnn_deploy.options.search import Search
from jnn_deploy.options.stream import StreamOptions
from jnn_deploy.query import Query, listed, names_of
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.result import Result, StreamItem
from jnn_deploy.search.searcher import Searcher
from jnn_deploy.sources.readers import PdfFile, Reading, Sources, open_sources
from jnn_deploy.sources.timed import Ended, failure
from jnn_deploy.streaming.blurring import BLUR_CONF, blurred, for_blurring
from jnn_deploy.streaming.counters import Counters, Meter
from jnn_deploy.streaming.pipeline import LEAST_AHEAD, Pipeline
from jnn_deploy.streaming.scheduler import Scheduler
from jnn_deploy.tracking.timetable import MOST_HELD

log = logging.getLogger("jnn_deploy")
_SYMBOL = 24  # pixels: a symbol is no larger for being on a large page
_CAMERAS_TO_COME = 8  # that an endless stream makes room for in a batch
Items = Generator[StreamItem, None, None]


class Binder(Protocol):
    """What a stream needs of a detector."""

    @property
    def method(self) -> Method[Any]: ...

    def bind_ids(
        self, queries: Mapping[int, Query], options: Search, names: Mapping[int, str] | None = None
    ) -> BoundSearch: ...


class Stream:
    """Iterate it once. Leaving the loop, `close` and the end of a `with` block all stop it.

    A source that fails is logged at once, and raised when the others are done.
    """

    def __init__(
        self,
        detector: Binder,
        sources: Sources,
        queries: Query | Sequence[Query],
        search: Search,
        options: StreamOptions,
    ) -> None:
        self.readers = open_sources(sources, options.stride, options.recursive)
        if options.blur:
            search = replace(search, blur_conf=BLUR_CONF)
            options = for_blurring(options)
        self.options = options
        if options.pages and not any(reader.is_document for reader in self.readers):
            raise JnnError("pages are chosen, but no source is a PDF or a TIFF", "leave them out")
        self._detector = detector
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._meter = Meter()

        queries = listed(queries)
        has_drawings = any(isinstance(reader, PdfFile) for reader in self.readers)
        if has_drawings and not search.min_size and not detector.method.resizes:
            search = replace(search, min_size=_least_symbol_size(queries, search))
        bound = detector.bind_ids(dict(enumerate(queries)), search)
        self._next_class_id = len(queries)
        videos = [reader.name for reader in self.readers if not reader.still]
        is_live = options.endless or any(reader.live for reader in self.readers)
        self._scheduler = Scheduler(bound, options, videos, is_live)
        self._pipeline = self._make_pipeline(search, has_videos=bool(videos))

        self._items: Items | None = self._pipeline.items()
        if options.blur:
            self._items = blurred(self._items, self._scheduler)
        self._results: Iterator[Result] | None = None
        # On the generator, which may outlive this object. It also stops the threads at exit.
        weakref.finalize(self._items, self._pipeline.close)

    def __iter__(self) -> Iterator[Result]:
        try:
            yield from self._remaining_results()
        finally:
            self.close()

    def __next__(self) -> Result:
        return next(self._remaining_results())

    @property
    def query_names(self) -> list[str]:
        """Of the queries that it looks for now."""
        return list(self._scheduler.search.names.values())

    def events(self) -> Iterator[StreamItem]:
        """The results, and an `Ended` for each source, which writers use to finish its files."""
        items, self._items = self._items, None
        if items is None:
            raise JnnError("a stream can be read once", "call stream() again")
        return _counted(items, self._meter, len(self.readers))

    def add(self, query: Query) -> int:
        """Look for this too, from the next frame on. Returns its class_id."""
        query = Query.of(query)
        with self._lock:
            search = self._scheduler.search
            taken = [replace(query, name=name, named=True) for name in search.names.values()]
            name = names_of([*taken, query])[-1]
            if name in search.names.values():
                raise JnnError(f"the stream has a query named {name!r}", "give another name")
            class_id = self._next_class_id
            self._look_for({**search.queries, class_id: query}, {**search.names, class_id: name})
            self._next_class_id += 1
            return class_id

    def remove(self, query: Query | str) -> None:
        """Stop looking for that query, or for the one of that name."""
        if isinstance(query, str):
            query = canonical(query)
        with self._lock:
            search = self._scheduler.search
            kept = {
                class_id: each
                for class_id, each in search.queries.items()
                if query not in (each, search.names[class_id])
            }
            if len(kept) == len(search.queries):
                name = query.name if isinstance(query, Query) else query
                raise JnnError(f"the stream has no query {name!r}")
            self._look_for(kept, {class_id: search.names[class_id] for class_id in kept})

    def add_source(self, source: Sources) -> None:
        """Anything that `sources` may be. It is read from now on."""
        readers = open_sources(source, self.options.stride)
        with self._lock:
            taken = self._pipeline.names & {reader.name for reader in readers}
            if taken:
                raise JnnError(f"the stream has a source named {min(taken)}", "give another name")
            for reader in readers:
                if not reader.still:
                    self._scheduler.add_video(reader.name)
                self._pipeline.add(reader)

    def remove_source(self, name: str) -> None:
        """It ends as if it had no more frames."""
        spellings = [each for each in self._pipeline.names if canonical(each) == canonical(name)]
        if not spellings:
            raise JnnError(f"the stream has no source named {name!r}")
        self._pipeline.remove(name if name in spellings else spellings[0])

    def start_ids_after(self, last_id: int) -> None:
        """Before the first result: give no track an id that an earlier run is still using."""
        self._scheduler.start_ids_after(last_id)

    @property
    def search(self) -> BoundSearch:
        """Its queries and options, as they are now."""
        return self._scheduler.search

    @property
    def counters(self) -> Counters:
        """Its rate, latency and losses so far."""
        scheduler = self._scheduler
        return self._meter.read(self._pipeline.dropped, scheduler.cameras.slowing, scheduler.behind)

    @property
    def seconds(self) -> dict[str, float]:
        """Spent so far on decoding, searching and following. The first overlaps the others."""
        return {"decode": self._pipeline.reading_seconds, **self._scheduler.seconds}

    @property
    def searcher(self) -> Searcher:
        """Other searches that are given to this take turns with the cameras'."""
        return self._scheduler.searcher

    @property
    def stopped_early(self) -> bool:
        return not self._pipeline.finished

    def stop(self) -> None:
        """End the loop soon. Safe from another thread or a signal handler."""
        self._stop.set()

    def close(self) -> None:
        """Stop its threads, and wait for them."""
        self._pipeline.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _make_pipeline(self, search: Search, has_videos: bool) -> Pipeline:
        engine = self._scheduler.search.engine
        options = self.options
        reading = Reading(
            options,
            stop=self._stop,
            audio=options.audio,
            color=search.color,
            take=lambda frame: engine.take(frame, search.color, keep=True),
            dpi=options.dpi,
        )
        follows = self._scheduler.follows and (has_videos or options.endless)
        lanes = self._scheduler.spreader.lanes
        batch_size = max(engine.max_batch, lanes)
        if follows:  # cameras then share the verifier's batches
            batch_size = max(batch_size, sum(reader.live for reader in self.readers))
            if options.endless:
                batch_size = max(batch_size, _CAMERAS_TO_COME)
        batch_size = options.batch or batch_size
        read_ahead = max(LEAST_AHEAD, min(batch_size, 8))
        if lanes > 1:  # they need two batches at hand, and each photo comes with an `Ended`
            read_ahead = 4 * min(lanes, batch_size)
        work_ahead = max(2, batch_size)
        has_only_files = not options.endless and all(reader.path for reader in self.readers)
        if follows and has_only_files:  # results come in bursts, during which searching can go on
            work_ahead = max(work_ahead, MOST_HELD // 2)
        return Pipeline(
            self.readers,
            reading,
            self._scheduler,
            batch_size=batch_size,
            overlap=(engine.stream is not None or lanes > 1) and not follows,
            read_ahead=read_ahead,
            work_ahead=work_ahead,
            endless=options.endless,
        )

    def _look_for(self, queries: Mapping[int, Query], names: Mapping[int, str]) -> None:
        options = self._scheduler.search.options
        self._scheduler.search = self._detector.bind_ids(queries, options, names)

    def _remaining_results(self) -> Iterator[Result]:
        if self._results is None:
            self._results = (item for item in self.events() if isinstance(item, Result))
        return self._results


def _least_symbol_size(queries: Sequence[Query], search: Search) -> float:
    sides = [max(picture.size) for query in queries for picture in query.pictures]
    smallest = max(min(sides, default=_SYMBOL), _SYMBOL / 2)
    return min(_SYMBOL, smallest, search.max_size or _SYMBOL)


def _counted(items: Items, meter: Meter, sources: int) -> Iterator[StreamItem]:
    failed: list[Ended] = []
    with closing(items):
        for item in items:
            if isinstance(item, Result):
                meter.count(item)
            elif isinstance(item, Ended) and item.error:
                failed.append(item)
                if sources > 1:
                    log.warning("%s", item.error)
            yield item
    if failed:
        raise failure(failed, sources)
