"""Lines and zones. Each gives a point's signed distance, which is all that events need of it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import ClassVar

from jnn_deploy._support.names import canonical
from jnn_deploy.errors import JnnError

Point = tuple[float, float]
Size = tuple[int, int]
MAX_POINTS = 256
_LEAST_EXTENT = 2.0  # pixels


@dataclass(frozen=True)
class Line:
    """Objects that cross it are counted. With a `source`, it is for that one alone."""

    start: Point
    end: Point
    source: str | None = None
    counted: ClassVar = ("forward", "back")  # what its totals are of

    def __post_init__(self) -> None:
        start, end = _checked_points((self.start, self.end))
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
        x, y = point
        return ((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)) / math.dist(self.start, self.end)

    def spans(self, point: Point) -> bool:
        return 0 <= _share_along(self.start, self.end, point) <= 1

    def scaled(self, before: Size, after: Size) -> "Line":
        start, end = (rescaled(point, before, after) for point in self.points)
        return replace(self, start=start, end=end)

    def meets(self, size: Size) -> bool:
        """Whether any of it is in a frame of this size."""
        return _segment_meets(self.start, self.end, size)


@dataclass(frozen=True)
class Zone:
    """A polygon. An object that stays in it for `dwell` seconds gives a `dwelt`."""

    points: Sequence[Point]
    dwell: float | None = None
    source: str | None = None
    counted: ClassVar = ("entered", "exited")

    def __post_init__(self) -> None:
        points = _checked_points(self.points)
        object.__setattr__(self, "points", points)
        if len(points) > MAX_POINTS or _are_on_one_line(points):
            raise JnnError(f"a zone needs 3 to {MAX_POINTS} points that are not all on one line")
        is_time = isinstance(self.dwell, int | float) and 0 < self.dwell < math.inf
        if self.dwell is not None and not is_time:
            raise JnnError(f"dwell must be a number of seconds above 0, not {self.dwell!r}")

    def distance(self, point: Point) -> float:
        """From its outline. Positive is inside."""
        x, y = point
        inside = False
        nearest = math.inf
        for start, end in self._edges():
            (x1, y1), (x2, y2) = start, end
            if (y1 > y) != (y2 > y) and x < x1 + (y - y1) * (x2 - x1) / (y2 - y1):
                inside = not inside
            share = min(max(_share_along(start, end, point), 0), 1)
            nearest = min(nearest, math.dist(between(start, end, share), point))
        return nearest if inside else -nearest

    def spans(self, point: Point) -> bool:
        return True

    def scaled(self, before: Size, after: Size) -> "Zone":
        return replace(self, points=[rescaled(point, before, after) for point in self.points])

    def meets(self, size: Size) -> bool:
        """Whether any of it is in a frame of this size."""
        holds_frame = self.distance((size[0] / 2, size[1] / 2)) > 0
        return holds_frame or any(_segment_meets(*edge, size) for edge in self._edges())

    def _edges(self) -> Iterable[tuple[Point, Point]]:
        return pairwise([*self.points, self.points[0]])


Region = Line | Zone


@dataclass(frozen=True)
class Regions:
    lines: Mapping[str, Line] = field(default_factory=dict)
    zones: Mapping[str, Zone] = field(default_factory=dict)
    size: Size | None = None  # of the picture that they were drawn on; by default the first frame

    def __post_init__(self) -> None:
        for kind, regions in ((Line, self.lines), (Zone, self.zones)):
            if not all(isinstance(region, kind) for region in regions.values()):
                raise JnnError(f"expected a {kind.__name__} for each name")
        both = self.lines.keys() & self.zones.keys()
        if both:
            raise JnnError(f"{min(both)!r} names a line and a zone", "give each its own name")

    def __bool__(self) -> bool:
        return bool(self.lines or self.zones)

    def of(self, source: str) -> dict[str, Region]:
        return {
            name: region
            for name, region in self.by_name().items()
            if region.source is None or canonical(region.source) == canonical(source)
        }

    def check_sources(self, known: Sequence[str]) -> None:
        for name, region in self.by_name().items():
            if region.source is not None and canonical(region.source) not in map(canonical, known):
                raise JnnError(
                    f"{name} is for the source {region.source!r}, and there is none of that name",
                    f"choose from {', '.join(known[:8])}",
                )

    def check_within(self, source: str, size: Size) -> None:
        """Refuse one that nothing in that source's frames could reach."""
        for name, region in self.of(source).items():
            xs, ys = zip(*region.points, strict=True)
            if max(max(xs) - min(xs), max(ys) - min(ys)) < _LEAST_EXTENT:
                raise JnnError(
                    f"{name} is under {_LEAST_EXTENT:g} px in size",
                    "give its points in pixels, and not as shares of the frame",
                )
            if not region.meets(size):
                raise JnnError(
                    f"{name} is outside the {size[0]}x{size[1]} picture of {source}",
                    "give its points in that picture's pixels",
                )

    def by_name(self) -> dict[str, Region]:
        return {**self.lines, **self.zones}


def between(start: Point, end: Point, share: float) -> Point:
    return start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])


def rescaled(point: Point, before: Size, after: Size) -> Point:
    """From a picture of one size to the same picture at another."""
    if before == after:
        return point
    return point[0] * after[0] / before[0], point[1] * after[1] / before[1]


def _checked_points(given: Iterable[Point]) -> tuple[Point, ...]:
    try:
        points = tuple((float(x), float(y)) for x, y in given)
    except (TypeError, ValueError) as error:
        raise JnnError(f"a point is two numbers, x and y, unlike those of {given!r}") from error
    if not all(abs(coordinate) < 1e7 for point in points for coordinate in point):
        raise JnnError(f"{given!r} has a number that is no pixel's")
    return points


def _are_on_one_line(points: Sequence[Point]) -> bool:
    distinct = list(dict.fromkeys(points))
    return len(distinct) < 3 or not any(map(Line(distinct[0], distinct[1]).distance, distinct))


def _share_along(start: Point, end: Point, point: Point) -> float:
    """Of the way from start to end, at the point's foot on that line."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    return ((point[0] - start[0]) * dx + (point[1] - start[1]) * dy) / (dx * dx + dy * dy or 1)


def _segment_meets(start: Point, end: Point, size: Size) -> bool:
    """By clipping it to the frame's width and then to its height."""
    first, last = 0.0, 1.0
    for begin, finish, length in zip(start, end, size, strict=True):
        if begin == finish:
            if not 0 <= begin <= length:
                return False
            continue
        enters, leaves = sorted((edge - begin) / (finish - begin) for edge in (0, length))
        first, last = max(first, enters), min(last, leaves)
    return first <= last
