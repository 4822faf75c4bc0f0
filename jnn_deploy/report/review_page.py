"""The review page: the files in page/, with the results and pictures put inside one HTML file."""

import base64
import hashlib
import io
import json
import math
import zlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from jnn_deploy._support.pages import assembled
from jnn_deploy.query import Query
from jnn_deploy.report.decisions import FORMAT, Review
from jnn_deploy.report.events import Happening
from jnn_deploy.report.tables import Total

MOST_PICTURES = 10_000  # the best finds get one
MOST_EVENT_PICTURES = 2000  # the first
_CROP_SIDE = 144
_FRAME_PIXELS = 400_000_000  # over all whole frames: about 40 MB


class Album:
    """The page's pictures, by footage and find, and by footage and frame."""

    def __init__(self, frames: int) -> None:
        self.crops: dict[tuple[int, int], str] = {}
        self.frames: dict[tuple[int, int], str] = {}
        self.events: dict[tuple[int, int | None], str] = {}  # by footage and box
        self.queries: dict[str, str] = {}
        self._side = int(np.clip(math.sqrt(_FRAME_PIXELS / 0.6 / max(1, frames)), 256, 1280))

    def add_crop(self, footage: int, find: int, crop: Image.Image) -> None:
        self.crops[footage, find] = _jpeg(crop, _CROP_SIDE, 80)

    def add_event(self, footage: int, box: int, crop: Image.Image) -> None:
        self.events[footage, box] = _jpeg(crop, _CROP_SIDE, 70)

    def add_query(self, query: Query) -> None:
        for picture in query.pictures[:1]:
            self.queries[query.name] = _jpeg(picture, _CROP_SIDE, 85)

    def add_frame(self, footage: int, row: int, picture: Image.Image) -> None:
        self.frames[footage, row] = _jpeg(picture, self._side, 65)


def render(
    review: Review,
    totals: Sequence[Total],
    album: Album,
    notes: Sequence[str],
    events: Sequence[Happening] = (),
) -> bytes:
    data = _data(review, totals)
    data["key"] = hashlib.sha256(json.dumps(data).encode()).hexdigest()[:20]
    data["notes"] = notes
    first_finds = np.cumsum([0, *(len(finds.best_box) for finds in review.finds)])
    first_rows = np.cumsum([0, *(len(footage.start) for footage in review.results.footage)])
    data["crops"] = {int(first_finds[n] + find): x for (n, find), x in album.crops.items()}
    data["pictures"] = {int(first_rows[n] + row): x for (n, row), x in album.frames.items()}
    data["examples"] = [album.queries.get(name) for name in review.results.names]
    data["events"] = [
        {
            **{key: getattr(event, key) for key in ("type", "time", "track", "place", "direction")},
            "source": number,
            "find": None if find is None else int(first_finds[number] + find),
            "picture": album.events.get((number, box)),
        }
        for event, number, find, box in events
    ]
    content = json.dumps(data).replace("<", "\\u003c")
    page = assembled("jnn_deploy.report", "report.css", "report.js")
    return page.replace('"data"</script>', f"{content}</script>", 1).encode()


def _data(review: Review, totals: Sequence[Total]) -> dict[str, object]:
    results = review.results
    steps = sorted({*(n / 100 for n in range(101)), *review.thresholds, *results.floors})
    columns: dict[str, list[np.ndarray]] = {}
    sources, verdicts = list[dict[str, object]](), dict[int, int]()
    rows = finds = segments = 0
    for footage, found, owners in zip(results.footage, review.finds, review.owners, strict=True):
        boxes, best = footage.boxes, footage.boxes[found.best_box]
        parts = {
            "Float64 start": footage.start,
            "Float64 end": footage.end,
            "Int32 segment": footage.segment + segments,
            "Int32 boxFrame": boxes.frame + rows,
            "Int32 boxFind": found.of_box + finds,
            "Uint16 boxStep": np.searchsorted(steps, boxes.confidence, "right") - 1,
            "Int32 findSource": np.full(len(best), len(sources)),
            "Int32 findQuery": best.query,
            "Int32 findFrame": best.frame + rows,
            "Float64 findIndex": footage.index[best.frame],
            "Float64 findScore": best.confidence,
            "Float32 findBox": best.xyxy.ravel(),
            "Int32 findSize": footage.size[best.frame].ravel(),
        }
        for name, part in parts.items():
            columns.setdefault(name, []).append(part.astype(name.split()[0].lower()))
        last = rows + len(footage.start)
        sources.append(
            {
                "name": footage.source,
                "label": footage.label,
                "still": footage.still,
                "rows": [rows, last],
            }
        )
        verdicts |= {finds + find: owner for find, owner in owners.items()}
        rows, finds, segments = last, finds + len(best), segments + int(footage.segment[-1]) + 1
    covered = np.zeros((len(results.names), 2))
    for total in (total for total in totals if not total.footage.still):
        covered[total.query] += total.whole.covered_seconds, total.whole.boxed_seconds
    return {
        "format": FORMAT,
        "names": results.names,
        "floors": results.floors,
        "thresholds": review.thresholds,
        "steps": steps,
        "bridge": review.rules.bridge,
        "linking": review.linking,
        "minSeconds": review.rules.min_seconds,
        "covered": (covered[:, 0] / np.maximum(covered[:, 1], 1e-12)).tolist(),
        "sources": sources,
        "verdicts": verdicts,
        "columns": {name: _packed(np.concatenate(parts)) for name, parts in columns.items()},
    }


def _packed(column: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(column.tobytes(), 1)).decode()


def _jpeg(picture: Image.Image, side: int, quality: int) -> str:
    scale = min(1.0, side / max(picture.size))
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    small = picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    small.save(content := io.BytesIO(), "JPEG", quality=quality)
    return base64.b64encode(content.getvalue()).decode()
