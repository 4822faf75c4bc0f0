"""Events from tracked results, and their totals by the hour."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jnn_deploy.errors import JnnError
from jnn_deploy.events.absences import Absences
from jnn_deploy.events.event import Event, Observation, TrackedBox
from jnn_deploy.events.regions import Regions
from jnn_deploy.events.watching import Events
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.matching import WRONG, Owners
from jnn_deploy.report.review import Review
from jnn_deploy.report.tables import write_csv

EVENTS = "events.csv"
EVENT_TOTALS = "event_totals.csv"
_COLUMNS = "id type source query track time place direction utc frame".split()
_SUMS = "things forward back entered seconds_inside".split()
_HOUR = 3600


class Happening(NamedTuple):
    """An event, with the cards that it stands or falls with. A source's own event has none."""

    event: Event
    footage: int
    box: int | None = None  # its object's, at the time of the event
    card: int | None = None  # of that box
    track_cards: tuple[int, ...] = ()  # all that show its object


def happenings(review: Review, regions: Regions) -> list[Happening]:
    sources = review.results.footage
    regions.check_sources([footage.source for footage in sources])
    tracked = [n for n, footage in enumerate(sources) if (footage.boxes.track >= 0).any()]
    if regions and not tracked and any(len(footage.boxes) for footage in sources):
        raise JnnError("lines and zones need tracked results", "run jnn-detect with --track")
    videos = [number for number in tracked if not sources[number].still]
    return [each for number in videos for each in _replay(review, number, regions)]


def _replay(review: Review, number: int, regions: Regions) -> Iterator[Happening]:
    """One footage's events, as they were or would have been told while it ran."""
    footage = review.results.footage[number]
    details = footage.clock
    assert details is not None
    events = Events(regions.lines, regions.zones)
    absences = Absences()
    tracks = _Tracks(review, number)

    last_frame = -1
    for row, boxes in _boxes_by_frame(footage):
        now = _observation(footage, row, boxes, review.results.names)
        if now.frame <= last_frame:  # a restarted run has ids of its own
            yield from map(tracks.linked, events.close())
            tracks.run += 1
            absences = Absences()
        last_frame = now.frame
        if not details.tells_lost[row]:
            now = absences.with_lost(now)
        yield from map(tracks.linked, events.observe(now))
    yield from map(tracks.linked, events.close())


class _Tracks:
    """The boxes and the cards of each track in one footage."""

    def __init__(self, review: Review, number: int) -> None:
        self.run = 0  # of a camera, which the next events are from
        self._number = number
        self._footage = review.results.footage[number]
        self._cards = review.cards[number]
        boxes = self._footage.boxes
        run_of_row = np.append(0, np.cumsum(np.diff(self._footage.index) <= 0))
        keys = np.column_stack([run_of_row[boxes.frame], boxes.track])
        order = np.lexsort(keys.T)
        starts = np.flatnonzero(np.diff(keys[order], axis=0).any(1)) + 1
        self._boxes = {tuple(keys[own[0]].tolist()): own for own in np.split(order, starts)}

    def linked(self, event: Event) -> Happening:
        if event.track is None:
            return Happening(event, self._number)
        boxes = self._boxes[self.run, event.track]
        times = self._footage.start[self._footage.boxes.frame[boxes]]
        box = int(boxes[np.abs(times - event.time).argmin()])
        cards = tuple(np.unique(self._cards.of_box[boxes]).tolist())
        return Happening(event, self._number, box, int(self._cards.of_box[box]), cards)


def counted(every: Sequence[Happening], review: Review) -> list[Happening]:
    """Without those of objects that do not count, and each under its object's final query."""
    numbers = {each.footage for each in every}
    query_of_card = {number: review.counted(number).query_of_card for number in numbers}
    kept = []
    for each in every:
        if each.card is None:
            kept.append(each)
            continue
        deciding = _deciding_cards(each, review.owners[each.footage])
        queries = [query for query in query_of_card[each.footage][deciding] if query != WRONG]
        if queries:
            event = replace(each.event, query=review.results.names[queries[0]])
            kept.append(each._replace(event=event))
    return kept


def _deciding_cards(happening: Happening, owners: Owners) -> list[int]:
    """A track is one object, so a verdict on any of its cards holds for the others' events too."""
    if happening.card in owners:
        return [happening.card]
    judged = [card for card in happening.track_cards if card in owners]
    return judged or list(happening.track_cards)


def write_events(kept: Sequence[Happening], review: Review, folder: Path) -> None:
    records = (each.event.to_record() for each in kept)
    write_csv(folder / EVENTS, _COLUMNS, ([record[key] for key in _COLUMNS] for record in records))
    rows = (
        [row.source, row.query, row.hour_name, row.place, *(sums[key] for key in _SUMS)]
        for row, sums in sorted(_totals(kept, review).items())
    )
    write_csv(folder / EVENT_TOTALS, ["source", "query", "hour", "place", *_SUMS], rows)


def _boxes_by_frame(footage: Footage) -> Iterator[tuple[int, range]]:
    """Each frame's row, with the numbers of its boxes."""
    edges = np.searchsorted(footage.boxes.frame, np.arange(len(footage.start) + 1)).tolist()
    return enumerate(range(first, last) for first, last in pairwise(edges))


def _observation(footage: Footage, row: int, boxes: range, names: Sequence[str]) -> Observation:
    clock = footage.clock
    assert clock is not None
    own = slice(boxes.start, boxes.stop)
    columns = zip(
        footage.boxes.track[own].tolist(),
        footage.boxes.query[own].tolist(),
        footage.boxes.xyxy[own].astype(float).round(2).tolist(),
        strict=True,
    )
    return Observation(
        source=footage.source,
        frame=int(footage.index[row]),
        time=float(footage.start[row]),
        duration=float(clock.duration[row]),
        size=tuple(footage.size[row].tolist()),
        boxes=[TrackedBox(n, names[query], tuple(xyxy)) for n, query, xyxy in columns if n >= 0],
        occluded=clock.hidden.get(row, ()),
        lost=clock.lost.get(row, ()),
        resumed=bool(clock.resumed[row]),
        utc=datetime.fromtimestamp(clock.utc[row], timezone.utc) if len(clock.utc) else None,
    )


class _Row(NamedTuple):
    """Of the totals. With no place, it is for the objects that appeared."""

    source: str
    query: str
    live: bool
    hour: int
    place: str

    @classmethod
    def of(cls, event: Event, seconds: float) -> "_Row":
        hour = int(seconds // _HOUR)
        return cls(event.source, event.query or "", bool(event.utc), hour, event.place or "")

    @property
    def hour_name(self) -> str | int:
        if not self.live:
            return self.hour
        return datetime.fromtimestamp(self.hour * _HOUR, timezone.utc).isoformat(timespec="minutes")


def _totals(kept: Sequence[Happening], review: Review) -> dict[_Row, dict[str, float]]:
    sums: dict[_Row, dict[str, float]] = defaultdict(lambda: defaultdict(int))
    tracks: dict[_Row, set[tuple[object, ...]]] = defaultdict(set)
    for happening in kept:
        event = happening.event
        if event.type in ("appeared", "crossed", "entered"):
            row = _Row.of(event, _seconds(event))
            tracks[row].add((event.track, happening.track_cards))  # a restart uses ids again
            sums[row][event.direction or event.type] += 1
            sums[row]["things"] = len(tracks[row])
    for entry, until in _stays(kept, review):
        start = _seconds(entry)
        end = start + until - entry.time
        while start < end:
            stop = min(end, (start // _HOUR + 1) * _HOUR)
            sums[_Row.of(entry, start)]["seconds_inside"] += stop - start
            start = stop
    return sums


def _stays(kept: Sequence[Happening], review: Review) -> Iterator[tuple[Event, float]]:
    """Each `entered`, with the time of its `exited` or else of the track's last box."""
    inside: dict[tuple[int, int | None, str | None], Event] = {}
    for happening in kept:
        event = happening.event
        key = happening.footage, event.track, event.place
        if event.type == "entered":
            inside[key] = event
        elif event.type == "exited" and key in inside:
            yield inside.pop(key), event.time
    for (number, track, _), entry in inside.items():
        footage = review.results.footage[number]
        last_row = footage.boxes.frame[footage.boxes.track == track][-1]
        yield entry, float(footage.end[last_row])


def _seconds(event: Event) -> float:
    return event.utc.timestamp() if event.utc else event.time
