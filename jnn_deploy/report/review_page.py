"""The review page: the files in page/, with the results and pictures put inside one HTML file.

The page numbers frames, boxes and cards through all the footage, where Python starts again in each.
"""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from jnn_deploy._support.pages import assembled
from jnn_deploy.events.regions import Line, Regions
from jnn_deploy.report.album import Album
from jnn_deploy.report.cards import objects_of
from jnn_deploy.report.decisions import FORMAT
from jnn_deploy.report.events import Happening
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.review import Review
from jnn_deploy.report.tables import Total
from jnn_deploy.report.totals import BoxStats

PAGE = "index.html"


class _Offsets:
    """For each footage, the page's number for its first row, box, card and segment."""

    def __init__(self, review: Review) -> None:
        self.row = [0]
        self.box = [0]
        self.card = [0]
        self.segment = [0]
        for footage, cards in zip(review.results.footage, review.cards, strict=True):
            self.row.append(self.row[-1] + len(footage.start))
            self.box.append(self.box[-1] + len(footage.boxes))
            self.card.append(self.card[-1] + len(cards.best_box))
            self.segment.append(self.segment[-1] + int(footage.segment[-1]) + 1)


def render(
    review: Review,
    totals: Sequence[Total],
    album: Album,
    notes: Sequence[str],
    events: Sequence[Happening],
    regions: Regions,
) -> bytes:
    results = review.results
    offsets = _Offsets(review)
    hundredths = [n / 100 for n in range(101)]
    steps = sorted({*hundredths, *review.thresholds, *results.floors})  # of the threshold's slider
    tracks: dict[tuple[int, ...], int] = {}  # the number of each, by its cards
    data = {
        "settings": {  # these go into the file of decisions as they are
            "format": FORMAT,
            "bridge": review.rules.bridge,
            "linking": review.linking,
            "min_seconds": review.rules.min_seconds,
            "lines": msgspec.to_builtins(regions.lines),
            "zones": msgspec.to_builtins(regions.zones),
        },
        "names": results.names,
        "floors": results.floors,
        "thresholds": review.thresholds,
        "steps": steps,
        "covered": _covered_by_query(totals, len(results.names)),
        "sources": [
            _source_data(footage, offsets.row[number], regions)
            for number, footage in enumerate(results.footage)
        ],
        "verdicts": {
            offsets.card[number] + card: owner
            for number, owners in enumerate(review.owners)
            for card, owner in owners.items()
        },
        "added": [
            {"source": number, "query": each.query, "xyxy": each.xyxy}
            for number, added in enumerate(review.added)
            for each in added
        ],
        "columns": _packed_columns(review, offsets, steps, album),
        "notes": notes,
        "crops": {offsets.card[n] + card: jpeg for (n, card), jpeg in album.crops.items()},
        "pictures": {offsets.row[n] + row: jpeg for (n, row), jpeg in album.frames.items()},
        "examples": [album.queries.get(name) for name in results.names],
        "events": [_event_data(happening, offsets, album, tracks) for happening in events],
        "tracks": list(tracks),
    }
    content = json.dumps(data).replace("<", "\\u003c")  # so that no name can end the script
    page = assembled("jnn_deploy.report", "report.css", "report.js")
    return page.replace('"data"</script>', f"{content}</script>", 1).encode()


def _source_data(footage: Footage, first_row: int, regions: Regions) -> dict[str, object]:
    """A region's points are shares of the frame's sides."""
    size = footage.size[0]
    drawn = {} if footage.still else regions.of(footage.source)
    return {
        "name": footage.source,
        "label": footage.label,
        "still": footage.still,
        "frame": int(footage.index[0]),
        "size": size.tolist(),
        "rows": [first_row, first_row + len(footage.start)],
        "regions": [
            {
                "name": name,
                "isLine": isinstance(each, Line),
                "points": (each.points / size).tolist(),
            }
            for name, each in drawn.items()
        ],
    }


def _event_data(
    happening: Happening, offsets: _Offsets, album: Album, tracks: dict[tuple[int, ...], int]
) -> dict[str, object]:
    """Its track is added to `tracks`, if it is new."""
    event = happening.event
    number = happening.footage
    data: dict[str, object] = {
        "type": event.type,
        "time": event.time,
        "id": event.track,
        "region": event.place,
        "direction": event.direction,
        "source": number,
        "box": None,
    }
    if happening.box is not None:
        cards = tuple(offsets.card[number] + card for card in happening.track_cards)
        data["box"] = offsets.box[number] + happening.box
        data["track"] = tracks.setdefault(cards, len(tracks))
        data["picture"] = album.events.get((number, happening.box))
    return data


def _covered_by_query(totals: Sequence[Total], queries: int) -> list[float]:
    """The mean share of the frame under each query's boxes, over all video."""
    by_query = [BoxStats() for _ in range(queries)]
    for total in totals:
        if not total.footage.still:
            by_query[total.query].add(total.whole.stats)
    return [stats.covered for stats in by_query]


def _packed_columns(
    review: Review, offsets: _Offsets, steps: Sequence[float], album: Album
) -> dict[str, str]:
    """For page/totals.js. A key holds the type of a JavaScript array, and then its name."""
    pictured_rows = defaultdict[int, list[int]](list)
    for number, row in album.frames:
        pictured_rows[number].append(row)
    columns = defaultdict[str, list[np.ndarray]](list)
    for number, footage in enumerate(review.results.footage):
        cards = review.cards[number]
        boxes = footage.boxes
        best = boxes[cards.best_box]
        # Coordinates are only for the boxes that the page can show.
        is_placed = np.isin(boxes.frame, pictured_rows[number])
        is_placed[cards.best_box] = True
        placed = np.flatnonzero(is_placed)
        parts = {
            "Float64 start": footage.start,
            "Float64 end": footage.end,
            "Int32 segment": footage.segment + offsets.segment[number],
            "Int32 boxFrame": boxes.frame + offsets.row[number],
            "Int32 boxCard": cards.of_box + offsets.card[number],
            "Uint16 boxStep": np.searchsorted(steps, boxes.confidence, side="right") - 1,
            # How far each box is after the first of its object. Mostly 0, so it packs well.
            "Int32 boxesAfterObject": np.arange(len(boxes)) - objects_of(boxes),
            "Int32 cardSource": np.full(len(best), number),
            "Int32 cardQuery": best.query,
            "Int32 cardBox": cards.best_box + offsets.box[number],
            "Float64 cardFrameIndex": footage.index[best.frame],
            "Float64 cardScore": best.confidence,
            "Int32 placedBox": placed + offsets.box[number],
            "Float32 placedXyxy": boxes.xyxy[placed].ravel(),
            "Int32 placedFrameSize": footage.size[boxes.frame[placed]].ravel(),
        }
        for key, part in parts.items():
            type_name, _ = key.split()
            columns[key].append(part.astype(type_name.lower()))
    return {key: _packed(np.concatenate(parts)) for key, parts in columns.items()}


def _packed(column: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(column.tobytes(), level=1)).decode()
