"""Events from tracked results, and their totals by the hour."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jnn_deploy.errors import JnnError
from jnn_deploy.events.event import Event, Observation, Sighting
from jnn_deploy.events.places import Places
from jnn_deploy.events.watching import Events
from jnn_deploy.report.decisions import WRONG, Review
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.tables import write_csv

EVENTS, EVENT_TOTALS = "events.csv", "event_totals.csv"
_COLUMNS = "id type source query track time place direction utc frame".split()
_SUMS = "things forward back entered seconds_inside".split()
_HOUR = 3600


class Happening(NamedTuple):
    """An event, with the find that it stands or falls with."""

    event: Event
    footage: int
    find: int | None
    box: int | None


def happenings(review: Review, places: Places) -> list[Happening]:
    every, found = review.results.footage, list[Happening]()
    places.check_sources([footage.source for footage in every])
    tracked = [n for n, footage in enumerate(every) if (footage.boxes.track >= 0).any()]
    if places and not tracked and any(len(footage.boxes) for footage in every):
        raise JnnError("lines and zones need tracked results", "run jnn-detect with --track")
    for number in (number for number in tracked if not every[number].still):
        events, boxes = Events(places.lines, places.zones), every[number].boxes
        latest: dict[int, int] = {}  # each track's box
        frame = -1
        for now, shown in _observations(every[number], review.results.names):
            last = events.close() if now.frame <= frame else []  # a restarted run has its own ids
            found += [_linked(event, number, latest, review) for event in last]
            frame = now.frame
            latest.update(
                zip(boxes.track[shown].tolist(), range(shown.start, shown.stop), strict=True)
            )
            found += [_linked(event, number, latest, review) for event in events.observe(now)]
        found += [_linked(event, number, latest, review) for event in events.close()]
    return found


def counted(every: Sequence[Happening], review: Review) -> list[Happening]:
    """Without those of finds that do not count, and each under its find's final query."""
    kept = []
    for each in every:
        if each.find is None:
            kept.append(each)
        elif (query := review.query_of(each.footage, each.find)) != WRONG:
            kept.append(each._replace(event=replace(each.event, query=review.results.names[query])))
    return kept


def write_events(kept: Sequence[Happening], review: Review, folder: Path) -> None:
    records = (each.event.to_record() for each in kept)
    write_csv(folder / EVENTS, _COLUMNS, ([record[key] for key in _COLUMNS] for record in records))
    rows = (
        [source, query, _hour_name(hour, live), place, *(sums[key] for key in _SUMS)]
        for (source, query, live, hour, place), sums in sorted(_totals(kept, review).items())
    )
    write_csv(folder / EVENT_TOTALS, ["source", "query", "hour", "place", *_SUMS], rows)


def _observations(footage: Footage, names: Sequence[str]) -> Iterator[tuple[Observation, slice]]:
    boxes, clock = footage.boxes, footage.clock
    assert clock is not None
    edges = np.searchsorted(boxes.frame, np.arange(len(footage.start) + 1)).tolist()
    for row, time in enumerate(footage.start.tolist()):
        shown = slice(edges[row], edges[row + 1])
        corners = boxes.xyxy[shown].astype(float).round(2).tolist()
        columns = zip(
            boxes.track[shown].tolist(), boxes.query[shown].tolist(), corners, strict=True
        )
        things = [Sighting(n, names[query], tuple(box)) for n, query, box in columns if n >= 0]
        utc = datetime.fromtimestamp(clock.utc[row], timezone.utc) if len(clock.utc) else None
        when = int(footage.index[row]), time, float(clock.duration[row])
        size, hidden = tuple(footage.size[row].tolist()), clock.hidden.get(row, ())
        resumed = bool(clock.resumed[row])
        yield Observation(footage.source, *when, size, things, hidden, resumed, utc), shown


def _linked(event: Event, number: int, latest: dict[int, int], review: Review) -> Happening:
    if event.track is None:
        return Happening(event, number, None, None)
    box = latest[event.track]
    return Happening(event, number, int(review.finds[number].of_box[box]), box)


_Key = tuple[str, str, bool, int, str]  # source, query, live, hour and place


def _totals(kept: Sequence[Happening], review: Review) -> dict[_Key, Counter[str]]:
    """A row with no place has the things that appeared. One with a place has those that met it."""
    sums, things = defaultdict[_Key, Counter[str]](Counter), defaultdict[_Key, set[object]](set)
    inside: dict[tuple[int, int | None, str | None], Event] = {}

    def key(event: Event, seconds: float) -> _Key:
        hour = int(seconds // _HOUR)
        return event.source, event.query or "", bool(event.utc), hour, event.place or ""

    def stay(entry: Event, until: float) -> None:
        start = _seconds(entry)
        end = start + until - entry.time
        while start < end:
            stop = min(end, (start // _HOUR + 1) * _HOUR)
            sums[key(entry, start)]["seconds_inside"] += stop - start  # type: ignore[assignment]
            start = stop

    for event, number, _, _ in kept:
        if event.type in ("appeared", "crossed", "entered"):
            things[at := key(event, _seconds(event))].add(event.track)
            sums[at][event.direction or event.type] += 1
            sums[at]["things"] = len(things[at])
        if event.type == "entered":
            inside[number, event.track, event.place] = event
        elif event.type == "exited" and (number, event.track, event.place) in inside:
            stay(inside.pop((number, event.track, event.place)), event.time)
    for (number, track, _), entry in inside.items():
        footage = review.results.footage[number]
        stay(entry, float(footage.end[footage.boxes.frame[footage.boxes.track == track][-1]]))
    return sums


def _seconds(event: Event) -> float:
    return event.utc.timestamp() if event.utc else event.time


def _hour_name(hour: int, live: bool) -> str | int:
    start = datetime.fromtimestamp(hour * _HOUR, timezone.utc)
    return start.isoformat(timespec="minutes") if live else hour
