"""One track's events."""

from collections import deque
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import NamedTuple

from jnn_deploy.events.borders import Border
from jnn_deploy.events.edges import beyond_edge
from jnn_deploy.events.event import Event, Observation, TrackedBox
from jnn_deploy.events.regions import Line, Point, Region, Size, Zone, rescaled
from jnn_deploy.events.saved import SavedObject, SavedSide

_MARGIN = 0.2  # of its box: how far past a border it must be
_LEAST_MARGIN = 3.0  # pixels
_MOST_MARGIN = 0.025  # of the frame
_AT_EDGE_FOR = 2.0  # seconds within which it must move in from an edge, or out to one


class DrawnRegion(NamedTuple):
    """A line or zone, with the size of the picture that its points are in."""

    region: Region
    size: Size


class _Seen(NamedTuple):
    time: float
    box: TrackedBox
    size: Size


class Journey:
    """Borders work in their region's own pixels, so a change of the frame's size moves nothing."""

    def __init__(
        self, now: Observation, box: TrackedBox, regions: Mapping[str, DrawnRegion], may_enter: bool
    ) -> None:
        """Unless it `may_enter`, it was in the picture when the watching began."""
        self._first = _Seen(now.time, box, now.size)
        self._recent = deque([self._first])
        self._frame = now.frame
        self._regions = dict(regions)
        self._borders = {name: self._new_border(name, self._first) for name in regions}
        self._may_enter = may_enter
        self._appeared = False
        self._missing_since: float | None = None
        self._dwelt_since: dict[str, float] = {}  # by zone: the start of the stay that was told

    @classmethod
    def resumed(
        cls, now: Observation, saved: SavedObject, regions: Mapping[str, DrawnRegion]
    ) -> "Journey":
        """An object of an earlier run. It has appeared, and keeps its id and its sides."""
        assert now.utc is not None
        x1, y1 = rescaled(saved.xyxy[:2], saved.size, now.size)
        x2, y2 = rescaled(saved.xyxy[2:], saved.size, now.size)
        box = TrackedBox(saved.track, saved.query, (x1, y1, x2, y2))
        known = {name: drawn for name, drawn in regions.items() if name in saved.sides}
        journey = cls(now, box, known, may_enter=False)
        journey._appeared = True
        for name, border in journey._borders.items():
            side = saved.sides[name]
            if isinstance(border.region, Line) and border.region.points != side.points:
                continue  # the line has moved, and not the object
            ago = max(0.0, now.utc.timestamp() - side.since.timestamp())
            border.resume(side.positive, since=now.time - ago)
            if side.dwelt:
                journey._dwelt_since[name] = border.since
        return journey

    @property
    def box(self) -> TrackedBox:
        """Where it was last seen."""
        return self._recent[-1].box

    def saved(self, now: Observation, occluded: bool) -> SavedObject | None:
        """None if nothing has been told of it, or its source is not live."""
        if not self._appeared or now.utc is None:
            return None
        sides = {
            name: SavedSide(
                points=tuple(border.region.points),
                positive=border.positive,
                since=now.utc - timedelta(seconds=now.time - border.since),
                dwelt=self._dwelt_since.get(name) == border.since,
            )
            for name, border in self._borders.items()
        }
        return SavedObject(
            track=self._first.box.track,
            query=self.box.query,
            xyxy=self.box.xyxy,
            size=self._recent[-1].size,
            occluded=occluded,
            sides=sides,
        )

    def see(
        self, now: Observation, box: TrackedBox, regions: Mapping[str, DrawnRegion]
    ) -> Iterator[Event]:
        """From its second box on."""
        seen = _Seen(now.time, box, now.size)
        self._frame = now.frame
        self._recent.append(seen)
        while len(self._recent) > 2 and self._recent[0].time < now.time - _AT_EDGE_FOR:
            self._recent.popleft()
        new_regions = self._take_regions(regions, seen)
        if not self._appeared:
            self._appeared = True
            new_regions = set(regions)
            yield self._event(now, "appeared", self._first.time)
        self._trace_back_to_edge(seen)
        for name, border in self._borders.items():
            if name in new_regions and _is_inside(border):
                yield self._event(now, "entered", border.since, name)
            if border.move(now.time, self._point(name, seen), self._margin(name, seen)):
                yield self._passing(now, name)

    def stay(self, now: Observation) -> Iterator[Event]:
        """It is in view, or occluded."""
        self._missing_since = None
        if not self._appeared:
            return
        for name, border in self._borders.items():
            zone = border.region
            if not isinstance(zone, Zone) or not zone.dwell or not border.positive:
                continue
            due = border.since + zone.dwell
            is_told = self._dwelt_since.get(name) == border.since
            if now.time >= due and not is_told and border.was_positive_at(due):
                self._dwelt_since[name] = border.since
                yield self._event(now, "dwelt", due, name)

    def miss(self, now: Observation) -> None:
        if self._missing_since is None:
            self._missing_since = now.time

    def end(self, now: Observation) -> Iterator[Event]:
        """It is lost, or its source has ended. Unless it is missing, it has not left."""
        if not self._appeared:
            return
        left_at = self._missing_since
        outside = None if left_at is None else self._way_out()
        for name, border in self._borders.items():
            if border.finish():
                yield self._passing(now, name)
            if left_at is None:
                continue
            if outside is not None and isinstance(border.region, Line):
                point = rescaled(outside, self._recent[-1].size, self._regions[name].size)
                if border.move(left_at, point, margin=0):
                    yield self._passing(now, name)
            if _is_inside(border):
                yield self._event(now, "exited", left_at, name)
        if left_at is not None:
            yield self._event(now, "left", left_at)

    def forget_removed(self, regions: Mapping[str, DrawnRegion]) -> None:
        """A region that has gone gives no more events, not even if another takes its name."""
        for name, drawn in list(self._regions.items()):
            if regions.get(name) != drawn:
                del self._regions[name]
                del self._borders[name]

    def _take_regions(self, regions: Mapping[str, DrawnRegion], seen: _Seen) -> set[str]:
        """They may change at any time. Gives the names of those that are new to it."""
        new = {name for name, region in regions.items() if self._regions.get(name) != region}
        self._regions = dict(regions)
        self._borders = {
            name: self._new_border(name, seen) if name in new else self._borders[name]
            for name in regions
        }
        return new

    def _trace_back_to_edge(self, seen: _Seen) -> None:
        """Once it is seen to have come in over an edge, start its way from outside that."""
        first = self._first
        if not self._may_enter or seen.time > first.time + _AT_EDGE_FOR or seen.size != first.size:
            return
        outside = beyond_edge(first.box, seen.box, seen.size, _margin(seen))
        if outside is None:
            return
        self._may_enter = False
        for name, border in self._borders.items():
            if isinstance(border.region, Line) and border.since == first.time:  # not yet crossed
                start = rescaled(outside, first.size, self._regions[name].size)
                traced = Border(border.region, first.time, start)
                if traced.positive != border.positive:
                    traced.move(first.time, self._point(name, first), margin=float("inf"))
                    self._borders[name] = traced

    def _way_out(self) -> Point | None:
        """Beyond the edge that it was moving to, if it was."""
        earlier, last = self._recent[0], self._recent[-1]
        if earlier.size != last.size:
            return None
        return beyond_edge(last.box, earlier.box, last.size, _margin(last))

    def _new_border(self, name: str, seen: _Seen) -> Border:
        return Border(self._regions[name].region, seen.time, self._point(name, seen))

    def _point(self, name: str, seen: _Seen) -> Point:
        return rescaled(seen.box.centre, seen.size, self._regions[name].size)

    def _margin(self, name: str, seen: _Seen) -> float:
        return _margin(seen) * self._regions[name].size[0] / seen.size[0]

    def _passing(self, now: Observation, name: str) -> Event:
        border = self._borders[name]
        if isinstance(border.region, Zone):
            return self._event(now, "entered" if border.positive else "exited", border.since, name)
        direction = "forward" if border.positive else "back"
        return self._event(now, "crossed", border.since, name, direction)

    def _event(
        self,
        now: Observation,
        kind: str,
        time: float,
        place: str | None = None,
        direction: str | None = None,
    ) -> Event:
        box = self.box
        event = source_event(now, kind, time)
        return Event(
            type=kind,
            source=now.source,
            query=box.query,
            track=self._first.box.track,
            time=event.time,
            place=place,
            direction=direction,
            utc=event.utc,
            frame=self._frame,
            xyxy=box.xyxy,
        )


def source_event(now: Observation, kind: str, time: float) -> Event:
    """One that is about no object. `time` may be before `now`."""
    time = round(time, 3)
    utc = now.utc - timedelta(seconds=round(now.time - time, 3)) if now.utc else None
    return Event(kind, now.source, query=None, track=None, time=time, utc=utc)


def _margin(seen: _Seen) -> float:
    x1, y1, x2, y2 = seen.box.xyxy
    margin = min(_MARGIN * min(x2 - x1, y2 - y1), _MOST_MARGIN * max(seen.size))
    return max(_LEAST_MARGIN, margin)


def _is_inside(border: Border) -> bool:
    return isinstance(border.region, Zone) and border.positive
