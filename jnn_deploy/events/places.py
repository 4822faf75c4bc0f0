"""Lines and zones. Each gives a point's signed distance, which is all that events need of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jnn_deploy.errors import JnnError

Point = tuple[float, float]
MAX_POINTS = 256


def _points(given: Any) -> tuple[Point, ...]:
    try:
        points = tuple((float(x), float(y)) for x, y in given)
    except (TypeError, ValueError) as error:
        raise JnnError(f"a point is two numbers, x and y, unlike those of {given!r}") from error
    if not all(abs(x) < 1e7 for point in points for x in point):
        raise JnnError(f"{given!r} has a number that is no pixel's")
    return points


@dataclass(frozen=True)
class Line:
    """With a `source`, it is for that one alone."""

    start: Point
    end: Point
    source: str | None = None

    def __post_init__(self) -> None:
        start, end = _points((self.start, self.end))
        if start == end:
            raise JnnError(f"a line cannot end where it starts, at {start}", "give two points")
        object.__setattr__(self, "start", start)
        object.__setattr__(self, "end", end)

    @property
    def points(self) -> tuple[Point, ...]:
        return self.start, self.end

    def distance(self, point: Point) -> float:
        """From the endless line. Positive is on its right, as seen on screen from start to end."""
        (x1, y1), (x2, y2) = self.points
        return ((x2 - x1) * (point[1] - y1) - (y2 - y1) * (point[0] - x1)) / math.dist(*self.points)

    def spans(self, point: Point) -> bool:
        return 0 <= _along(self.start, self.end, point) <= 1


@dataclass(frozen=True)
class Zone:
    """A thing that stays in it for `dwell` seconds gives a `dwelt`."""

    points: Sequence[Point]
    dwell: float | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        points = _points(self.points)
        object.__setattr__(self, "points", points)
        distinct = list(dict.fromkeys(points[: MAX_POINTS + 1]))
        flat = len(distinct) < 3 or not any(map(Line(distinct[0], distinct[1]).distance, distinct))
        if flat or len(points) > MAX_POINTS:
            raise JnnError(f"a zone needs 3 to {MAX_POINTS} points that are not all on one line")
        if self.dwell is not None and not (
            isinstance(self.dwell, (int, float)) and 0 < self.dwell < math.inf
        ):
            raise JnnError(f"dwell must be a number of seconds above 0, not {self.dwell!r}")

    def distance(self, point: Point) -> float:
        """From its outline. Positive is inside."""
        inside, nearest, (x, y) = False, math.inf, point
        for a, b in zip(self.points, (*self.points[1:], self.points[0]), strict=True):
            if (a[1] > y) != (b[1] > y) and x < a[0] + (y - a[1]) * (b[0] - a[0]) / (b[1] - a[1]):
                inside = not inside
            foot = between(a, b, min(max(_along(a, b, point), 0), 1))
            nearest = min(nearest, math.dist(foot, point))
        return nearest if inside else -nearest

    def spans(self, point: Point) -> bool:
        return True


Place = Line | Zone


@dataclass(frozen=True)
class Places:
    lines: Mapping[str, Line] = field(default_factory=dict)
    zones: Mapping[str, Zone] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for kind, places in ((Line, self.lines), (Zone, self.zones)):
            if not all(isinstance(place, kind) for place in places.values()):
                raise JnnError(f"expected a {kind.__name__} for each name")
        if both := self.lines.keys() & self.zones.keys():
            raise JnnError(f"{min(both)!r} names a line and a zone", "give each its own name")

    def __bool__(self) -> bool:
        return bool(self.lines or self.zones)

    def of(self, source: str) -> dict[str, Place]:
        every: dict[str, Place] = {**self.lines, **self.zones}
        return {name: place for name, place in every.items() if place.source in (None, source)}

    def check_sources(self, known: Sequence[str]) -> None:
        for name, place in {**self.lines, **self.zones}.items():
            if place.source is not None and place.source not in known:  # type: ignore[attr-defined]
                raise JnnError(
                    f"{name} is for the source {place.source!r}, and there is none of that name",  # type: ignore[attr-defined]
                    f"choose from {', '.join(known[:8])}",
                )


def between(a: Point, b: Point, share: float) -> Point:
    return a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1])


def _along(a: Point, b: Point, point: Point) -> float:
    dx, dy = b[0] - a[0], b[1] - a[1]
    return ((point[0] - a[0]) * dx + (point[1] - a[1]) * dy) / (dx * dx + dy * dy or 1)
