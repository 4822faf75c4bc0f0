"""`Events`: tracked results in, events out. The tracker's states say when an object has left."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone

from jnn_deploy._support.warning_log import log_warning
from jnn_deploy.errors import JnnError
from jnn_deploy.events.awaited import Awaited
from jnn_deploy.events.event import Event, Observation, TrackedBox
from jnn_deploy.events.journey import DrawnRegion, Journey, source_event
from jnn_deploy.events.regions import Line, Region, Regions, Size, Zone
from jnn_deploy.events.saved import SavedObject, SavedSource
from jnn_deploy.search.result import Result

SILENCE = 5.0  # seconds with no frame, after which a live source is offline


@dataclass
class _Source:
    last: Observation  # until its first frame, a blank one for when the watching began
    heard: float  # by time.monotonic
    first_size: Size | None = None
    began: float = 0.0  # the time of its first frame, or of its first since an outage
    journeys: dict[int, Journey] = field(default_factory=dict)  # by track
    awaited: Awaited | None = None  # the objects of an earlier run
    offline: bool = False
    slowest: float = 0.0  # the longest recent wait for one of its frames


class Events:
    """Give it every result of a stream that has `track=True`, in order."""

    def __init__(
        self, lines: Mapping[str, Line] | None = None, zones: Mapping[str, Zone] | None = None
    ) -> None:
        self.regions = Regions(dict(lines or {}), dict(zones or {}))
        self.regions_by_source: dict[
            str, Regions
        ] = {}  # further ones, which may change at any time
        self.totals = Counter[tuple[str, str, str]]()  # by source, region, and direction or type
        self._sources: dict[str, _Source] = {}
        self._earlier: dict[str, list[SavedObject]] = {}  # by source, until its first frame

    def saved(self) -> dict[str, SavedSource]:
        """By source, its totals and the objects that it shows."""
        saved = {name: SavedSource(objects=list(each)) for name, each in self._earlier.items()}
        for name, source in self._sources.items():
            if source.first_size is not None:
                saved[name] = SavedSource(objects=_saved_objects(source))
        for (name, region, kind), count in self.totals.items():
            totals = saved.setdefault(name, SavedSource()).totals
            totals.setdefault(region, {})[kind] = count
        return saved

    def resume(self, saved: Mapping[str, SavedSource]) -> None:
        """Go on from an earlier run. An object that is still in its place is not counted again."""
        for name, source in saved.items():
            self._earlier[name] = source.objects
            for region, counts in source.totals.items():
                for kind, count in counts.items():
                    self.totals[name, region, kind] = count

    def suspend(self) -> None:
        """In place of `close`, before a last `saved`: no journey is ended."""
        saved = self.saved()
        self._sources = {}
        self.resume(saved)

    def clear_totals(self, source: str, region: str | None = None) -> None:
        """Those of that region, or of all."""
        self.totals = Counter(
            {
                (name, place, kind): count
                for (name, place, kind), count in self.totals.items()
                if name != source or region not in (None, place)
            }
        )

    def regions_of(self, source: str) -> dict[str, Region]:
        """In the pixels of its latest frame."""
        own = self.regions_by_source.get(source, Regions())
        return self.scaled(self.regions, source) | self.scaled(own, source)

    def scaled(self, regions: Regions, source: str) -> dict[str, Region]:
        """Those of them that are for this source, in the pixels of its latest frame."""
        state = self._sources.get(source)
        if state is None or state.first_size is None:
            return regions.of(source)
        drawn_on = regions.size or state.first_size
        if drawn_on == state.last.size:
            return regions.of(source)
        return {name: x.scaled(drawn_on, state.last.size) for name, x in regions.of(source).items()}

    def expect(self, camera: str) -> None:
        """Watch for its silence from now on, even if it never gives a frame."""
        utc = _to_milliseconds(datetime.now(timezone.utc))
        blank = Observation(camera, frame=0, time=0.0, duration=0.0, size=(0, 0), boxes=[], utc=utc)
        self._sources.setdefault(camera, _Source(blank, heard=time.monotonic()))

    def update(self, result: Result) -> list[Event]:
        """The events that this result makes certain."""
        return self.observe(_observation_of(result))

    def observe(self, now: Observation) -> list[Event]:
        """As `update`, for results that were saved."""
        source = self._sources.setdefault(now.source, _Source(now, heard=time.monotonic()))
        events = self._hear(source, now)
        regions = self._drawn_regions(source)
        events += self._take_up_earlier(source, regions)
        for box in now.boxes:
            if box.track in source.journeys:
                events += source.journeys[box.track].see(now, box, regions)
            else:
                may_enter = now.time > source.began
                source.journeys[box.track] = Journey(now, box, regions, may_enter)
        present = {box.track for box in now.boxes}.union(now.occluded)
        for track, journey in list(source.journeys.items()):
            journey.forget_removed(regions)
            if track in present:
                events += journey.stay(now)
                continue
            journey.miss(now)
            if track in now.lost:
                events += source.journeys.pop(track).end(now)
        return self._counted(events)

    def silences(self) -> list[Event]:
        """An `offline` for each live source that has stopped. Call it now and then."""
        events = []
        for source in self._sources.values():
            silent_for = time.monotonic() - source.heard
            if source.last.utc and silent_for > max(SILENCE, 3 * source.slowest):
                events += _go_offline(source)
        return events

    def end(self, name: str) -> list[Event]:
        """That source's last events. What was in its last frame has not left."""
        source = self._sources.pop(name, None)
        if source is None:
            return []
        journeys = source.journeys.values()
        return self._counted([event for each in journeys for event in each.end(source.last)])

    def close(self) -> list[Event]:
        """The last events of every source."""
        return [event for name in list(self._sources) for event in self.end(name)]

    def _hear(self, source: _Source, now: Observation) -> list[Event]:
        """Take note of a frame. After an outage this gives `online`, and any `offline` owed."""
        events = []
        step = now.time - source.last.time
        is_first = source.first_size is None
        if is_first:
            self._check_regions(now, is_late=source.offline)
            source.first_size = now.size
            source.began = now.time
        if source.offline or (now.resumed and not is_first):
            events = [*_go_offline(source), source_event(now, "online", now.time)]
            source.offline = False
            source.began = now.time
            step = 0.0
        source.last = now
        source.heard = time.monotonic()
        source.slowest = max(step, 0.9 * source.slowest)
        return events

    def _take_up_earlier(self, source: _Source, regions: Mapping[str, DrawnRegion]) -> list[Event]:
        """Give new tracks the journeys of an earlier run, and end those that nobody claims."""
        now = source.last
        earlier = self._earlier.pop(now.source, None)
        if earlier is not None and now.utc is None:
            self.clear_totals(now.source)  # a file is played again from its start
        elif earlier:
            source.awaited = Awaited(now, earlier, regions)
        if source.awaited is None:
            return []
        source.awaited.forget_removed(regions)
        new_boxes = [box for box in now.boxes if box.track not in source.journeys]
        source.journeys |= source.awaited.claim(new_boxes)
        return list(source.awaited.miss(now))

    def _check_regions(self, first: Observation, is_late: bool) -> None:
        """Those given at the start are refused then. Later, a refusal would stop every source."""
        drawn = self.regions_by_source.get(first.source, Regions())
        for regions in (self.regions, drawn):
            try:
                regions.check_within(first.source, regions.size or first.size)
            except JnnError as error:
                if regions is self.regions and not is_late:
                    raise
                log_warning(str(error))

    def _drawn_regions(self, source: _Source) -> dict[str, DrawnRegion]:
        assert source.first_size is not None
        name = source.last.source
        return {
            region_name: DrawnRegion(region, regions.size or source.first_size)
            for regions in (self.regions, self.regions_by_source.get(name, Regions()))
            for region_name, region in regions.of(name).items()
        }

    def _counted(self, events: list[Event]) -> list[Event]:
        for event in events:
            if event.place:
                self.totals[event.source, event.place, event.direction or event.type] += 1
        return events


def _saved_objects(source: _Source) -> list[SavedObject]:
    now = source.last
    tracked = [each.saved(now, track in now.occluded) for track, each in source.journeys.items()]
    awaited = source.awaited.objects if source.awaited else []
    return [*filter(None, tracked), *awaited]


def _go_offline(source: _Source) -> list[Event]:
    if source.offline:
        return []
    source.offline = True
    last = source.last
    return [source_event(last, "offline", last.time + last.duration)]


def _observation_of(result: Result) -> Observation:
    """Rounded as --jsonl is, so that a report gives the same events with the same ids."""
    found = result.detections
    if found.tracker_id is None:
        raise JnnError("events need tracked results", "give the stream track=True")
    columns = zip(found.tracker_id.tolist(), found.names, found.xyxy.tolist(), strict=True)
    boxes = [
        TrackedBox(track, name, (round(x1, 2), round(y1, 2), round(x2, 2), round(y2, 2)))
        for track, name, (x1, y1, x2, y2) in columns
        if track >= 0
    ]
    return Observation(
        source=result.source,
        frame=result.index,
        time=round(result.time, 6),
        duration=round(result.timed.duration, 6),
        size=(result.width, result.height),
        boxes=boxes,
        occluded=result.hidden,
        lost=result.lost or (),
        resumed=result.timed.resumed,
        utc=_to_milliseconds(result.utc) if result.utc else None,
        searched=result.searched,
    )


def _to_milliseconds(moment: datetime) -> datetime:
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)
