"""The sources that the server watches: one stream, which looks for the store's queries."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jnn_deploy._support.warning_log import WarningLog
from jnn_deploy.detector import Detector
from jnn_deploy.errors import JnnError
from jnn_deploy.events.regions import Regions
from jnn_deploy.events.saved import SavedSource
from jnn_deploy.events.watching import SILENCE
from jnn_deploy.outputs.event_sink import EventSink, Records
from jnn_deploy.search.result import Result
from jnn_deploy.serve import schema
from jnn_deploy.serve.drawn_regions import DrawnRegionStore
from jnn_deploy.serve.event_log import EventLog
from jnn_deploy.serve.event_pictures import EventPictures, RecentFrames
from jnn_deploy.serve.folder import read_or_set_aside
from jnn_deploy.serve.guard import Refusal
from jnn_deploy.serve.store import Store
from jnn_deploy.serve.totals import TotalsFile
from jnn_deploy.sources.timed import Ended


class Cameras:
    def __init__(
        self,
        detector: Detector,
        sources: Mapping[str, str],
        store: Store,
        options: Mapping[str, Any],
        sink_for: Callable[[Callable[[Records], None]], EventSink],
    ) -> None:
        """`sink_for` makes the sink, given what it must tell of each event."""
        self._store = store
        store.encode_all(detector.encode)
        try:
            detector.bind(list(store.queries.values()), **options)
        except JnnError:  # such as --refine, when no stored query's model has it
            store.encode_all(lambda query: detector.bind(query, **options))
        self._queries = dict(store.queries)  # that the stream looks for
        self._drawn = DrawnRegionStore(store.folder / "places.json" if store.folder else None)
        log_path = store.folder / "events.jsonl" if store.folder else None
        self.log = read_or_set_aside(log_path, lambda _: EventLog(log_path)) or EventLog(log_path)
        self.pictures = EventPictures(store.folder / "event-pictures" if store.folder else None)
        self._recent_frames = RecentFrames()
        self.latest: dict[str, Result] = {}
        self._frames = Counter[str]()
        self._ended: dict[str, str] = {}  # why, by source
        self._stream = detector.stream(
            dict(sources), list(self._queries.values()), track=True, endless=True, **options
        )
        self.names = [reader.name for reader in self._stream.readers]
        self.searcher = self._stream.searcher
        self.sink = sink_for(self._tell)
        self.sink.events.regions_by_source = self._drawn.by_source
        totals_path = store.folder / "totals.json" if store.folder else None
        self._totals = TotalsFile(totals_path, self.sink.events)
        self._stream.start_ids_after(self._totals.last_track)
        self._thread: threading.Thread | None = None
        self._counting = threading.Lock()  # held while the events' state changes
        self._closing = False
        store.on_change = self._follow_store

    def start(self, fail: Callable[[Exception], None]) -> None:
        for reader in self._stream.readers:
            if reader.live:
                self.sink.expect(reader.name, self._stream.query_names)
        self._thread = threading.Thread(
            target=self._watch, args=[fail], name="jnn-cameras", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._stream.stop()
        if self._thread:
            self._thread.join()

    def check_name(self, name: str) -> None:
        if name not in self.names:
            raise Refusal(404, f"there is no source named {name!r}", "GET /sources lists them")

    def facts(self, name: str) -> schema.SourceFacts:
        result = self.latest.get(name)
        events = self.sink.events
        counters = self._stream.counters
        drawn = self._drawn.by_source.get(name, Regions())
        heard = result and time.monotonic() - result.timed.arrived < SILENCE
        saved = self._totals.saved.get(name, SavedSource())  # so that a kill takes none back
        totals = {region: saved.totals.get(region, {}) for region in events.regions_of(name)}
        return schema.SourceFacts(
            name=name,
            state=self._ended.get(name) or ("online" if heard else "offline"),
            width=result.width if result else None,
            height=result.height if result else None,
            frames=self._frames[name],
            dropped=counters.dropped.get(name, 0),
            searches=counters.searches.get(name, 0),
            reconnections=counters.reconnections.get(name, 0),
            behind=bool(heard) and name in counters.behind,
            places=schema.DrawnRegions.of(events.scaled(drawn, name)),
            fixed_places=schema.DrawnRegions.of(events.scaled(events.regions, name)),
            totals=totals,
        )

    def set_regions(self, name: str, drawn: schema.DrawnRegions) -> None:
        """In the pixels of its latest frame. A line or zone that only moves keeps its totals."""
        with self._counting:
            self._replace_regions(name, drawn)
            self._totals.save()

    def change_region(self, name: str, change: schema.RegionChange, may_replace: bool) -> None:
        with self._counting:
            events = self.sink.events
            drawn = events.scaled(self._drawn.by_source.get(name, Regions()), name)
            if change.name in events.regions.of(name) and change.name not in drawn:
                raise Refusal(
                    409,
                    f"{change.name!r} was given when the server started, and cannot be changed",
                    "use another name",
                )
            if change.name in drawn and not may_replace:
                raise Refusal(
                    412,
                    f"there is already a line or zone named {change.name!r}",
                    "use another name",
                )
            self._replace_regions(name, change.applied(schema.DrawnRegions.of(drawn)))
            events.clear_totals(name, change.name)
            self._totals.save()

    def _replace_regions(self, name: str, drawn: schema.DrawnRegions) -> None:
        events = self.sink.events
        result = self.latest.get(name)
        before = events.regions_of(name)
        self._drawn.put(name, drawn, (result.width, result.height) if result else None)
        after = events.regions_of(name)
        for region in before.keys() | after.keys():
            # A new one is cleared too: an earlier run's --line may have left totals by its name.
            if type(before.get(region)) is not type(after.get(region)):
                events.clear_totals(name, region)

    def collect(self) -> Iterator[Metric]:
        """Prometheus calls this."""
        every = list(map(self.facts, self.names))
        online = GaugeMetricFamily("jnn_source_online", "1 if it gives frames", labels=["source"])
        behind = GaugeMetricFamily("jnn_source_behind", "1 if not kept up with", labels=["source"])
        for each in every:
            online.add_metric([each.name], each.state == "online")
            behind.add_metric([each.name], each.behind)
        yield online
        yield behind
        for key in ("frames", "dropped", "searches", "reconnections"):
            family = CounterMetricFamily(f"jnn_source_{key}", key.title(), labels=["source"])
            for each in every:
                family.add_metric([each.name], getattr(each, key))
            yield family

    def _follow_store(self) -> None:
        now = self._store.queries
        for name, query in self._queries.items():
            if now.get(name) is not query:
                self._stream.remove(name)
        for name, query in now.items():
            if self._queries.get(name) is not query:
                self._stream.add(query)
        self._queries = dict(now)

    def _tell(self, records: Records) -> None:
        if any(record["query"] is not None for record in records):
            self._totals.save()
        self.log.extend(self._with_pictures(records))

    def _with_pictures(self, records: Records) -> Records:
        """Events of one frame share a picture, which has the id of the first of them."""
        by_frame: dict[tuple[str, int | None], dict[str, object] | None] = {}
        pictured = []
        for record in records:
            source = record["source"]
            key = source, record["frame"]
            if key not in by_frame:
                by_frame[key] = self._keep_picture(record["id"], *key)
            region = self.sink.events.regions_of(source).get(record["place"])
            points = region.points if region else None
            pictured.append({**record, "picture": by_frame[key], "points": points})
        return pictured

    def _keep_picture(
        self, picture_id: str, source: str, index: int | None
    ) -> dict[str, object] | None:
        frame = self._recent_frames.get(source, index)
        if frame is None:
            return None
        self.pictures.put(picture_id, frame.jpeg)
        width, height = frame.size
        return {"id": picture_id, "width": width, "height": height}

    def _watch(self, fail: Callable[[Exception], None]) -> None:
        try:
            with self._stream, self.sink:
                try:
                    self._take_results()
                finally:
                    self._suspend()
        except Exception as error:  # a server that has stopped watching must not seem well
            if not self._closing:
                fail(error)

    def _take_results(self) -> None:
        warning_log = WarningLog()  # a camera has no client to tell
        for item in self._stream.events():
            if isinstance(item, Result):
                self._recent_frames.add(item)
            with self._counting:
                self.sink.take(item)
                self._totals.save_if_changed()
            if isinstance(item, Result):
                self.latest[item.source] = item
                self._frames[item.source] += 1
                warning_log.add(item.warnings)
            elif isinstance(item, Ended):
                self._ended[item.source] = item.error.cause if item.error else "ended"

    def _suspend(self) -> None:
        """The next run goes on with the objects, so not even one that is missing has left."""
        if self._store.folder:
            with self._counting:
                self.sink.events.suspend()
                self._totals.save()
