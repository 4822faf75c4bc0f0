"""From boxes to answers: when each query was on screen, for how long, and how large."""

import io
import json
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jnn_deploy._support.files import PathLike
from jnn_deploy.imaging import drawing
from jnn_deploy.imaging.images import to_picture
from jnn_deploy.video.shots import Ended, Result
from jnn_deploy.video.sinks import Sink, writing

ON_SCREEN, UNOBSERVED = "on screen", "unobserved"
_THUMBNAILS = 4
_REWRITE_SECONDS = 60.0


@dataclass
class Span:
    """Sizes are the largest box's share of the frame."""

    source: str
    query: str
    kind: str
    start: float
    end: float
    frames: int = 0
    size_sum: float = 0.0
    largest: float = 0.0
    best: float = 0.0

    def add(self, size: float, confidence: float) -> None:
        self.frames, self.size_sum = self.frames + 1, self.size_sum + size
        self.largest, self.best = max(self.largest, size), max(self.best, confidence)


class Thumbnail(NamedTuple):
    confidence: float
    time: float
    appearance: int
    jpeg: bytes


@dataclass
class Record:
    """One query in one source."""

    total: Span  # from the first frame in which it was looked for, to the last
    on_screen: float = 0.0
    unobserved: float = 0.0
    appearances: int = 0
    open: Span | None = None
    thumbnails: list[Thumbnail] = field(default_factory=list)


class Summary(Sink):
    """Writes `path` as .csv and .html: when closed, and every minute while a source is live.

    A frame's answer holds until the next frame that was searched, but never across an outage.
    """

    def __init__(self, path: PathLike) -> None:
        self.csv, self.html = summary_paths(Path(path))
        self.records: dict[str, dict[str, Record]] = {}  # by source, then by query
        self._last: dict[str, tuple[float, float, set[str]]] = {}  # time, frame's length, queries
        self._spans = tempfile.TemporaryFile("a+", encoding="ascii")  # noqa: SIM115
        self._written = time.monotonic()

    def write(self, result: Result) -> None:
        now, names = result.time, set(result.queries.values())
        self._hold_until(result.source, None if result.shot.resumed else now)
        before = self._last.get(result.source, (0, 0, set()))[2]
        records = self.records.setdefault(result.source, {})
        for name in before - names if not result.shot.resumed else before:
            self._end_appearance(records[name])
        for name in result.queries.values():
            record = records.get(name) or Record(Span(result.source, name, "total", now, now))
            records[name] = record
            if now > record.total.end:
                record.unobserved += now - record.total.end
                self._keep(Span(result.source, name, UNOBSERVED, record.total.end, now))
                record.total.end = now
            self._observe(record, result)
        self._last[result.source] = now, result.shot.duration, names
        if result.utc and time.monotonic() - self._written > _REWRITE_SECONDS:
            self._save()

    def end(self, ended: Ended) -> None:
        last = self._last.get(ended.source)
        self._hold_until(ended.source, ended.time if last and ended.time > last[0] else None)
        for name in self._last.pop(ended.source, (0, 0, ()))[2]:
            self._end_appearance(self.records[ended.source][name])

    def close(self, keep: bool = True) -> None:
        if self._spans.closed:
            return
        with self._spans:
            for source in list(self._last):
                self.end(Ended(source))
            if keep or not (self.csv.exists() or self.html.exists()):
                self._save()

    def spans(self) -> Iterator[Span]:
        """They wait on disk, so that a week's run takes no more memory than a minute's."""
        self._spans.seek(0)
        yield from (Span(*json.loads(line)) for line in self._spans)
        yield from (r.open for each in self.records.values() for r in each.values() if r.open)

    def _hold_until(self, source: str, until: float | None) -> None:
        """With no time, the last answer holds for that one frame."""
        if source in self._last:
            then, duration, names = self._last[source]
            until = then + duration if until is None else until
            for record in (self.records[source][name] for name in names):
                if record.open:
                    record.on_screen += until - record.open.end
                    record.open.end = until
                record.total.end = until

    def _observe(self, record: Record, result: Result) -> None:
        found, total = result.detections, record.total
        places = [n for n, name in enumerate(found.names) if name == total.query]
        if not places:
            self._end_appearance(record)
            return
        if record.open is None:
            record.appearances += 1
            record.open = Span(total.source, total.query, ON_SCREEN, total.end, total.end)
        boxes, confidence = found.xyxy[places], float(found.confidence[places[0]])
        size = float(np.prod(boxes[:, 2:] - boxes[:, :2], 1).max()) / (result.width * result.height)
        for span in (total, record.open):
            span.add(size, confidence)
        kept = record.thumbnails
        rival = next((t for t in kept if t.appearance == record.appearances), None)
        rival = rival or (min(kept) if len(kept) == _THUMBNAILS else None)
        if rival is None or confidence > rival.confidence + 0.02:
            new = Thumbnail(confidence, result.time, record.appearances, _jpeg(result, boxes[0]))
            record.thumbnails = [*(t for t in kept if t is not rival), new]

    def _end_appearance(self, record: Record) -> None:
        if record.open:
            self._keep(record.open)
        record.open = None

    def _keep(self, span: Span) -> None:
        with writing(Path(tempfile.gettempdir())):
            self._spans.write(json.dumps(list(vars(span).values())) + "\n")

    def _save(self) -> None:
        from jnn_deploy.report import summary_files

        summary_files.write_csv(self)
        summary_files.write_html(self)
        self._written = time.monotonic()


def summary_paths(path: Path) -> tuple[Path, Path]:
    stem = path.with_suffix("") if path.suffix.lower() in (".csv", ".html") else path
    return Path(f"{stem}.csv"), Path(f"{stem}.html")


def _jpeg(result: Result, box: np.ndarray) -> bytes:
    """The box with some of what is around it. Empty for a frame on the GPU."""
    if not isinstance(result.frame, np.ndarray):
        return b""
    margin = (box[2:] - box[:2]).max() * 0.3 + 4
    corner = np.maximum(box[:2] - margin, 0).astype(int)
    right, bottom = (box[2:] + margin).astype(int)
    picture = to_picture(result.frame[corner[1] : bottom, corner[0] : right])
    zoom = 120 / max(picture.size)
    picture = picture.resize(
        (max(1, int(picture.width * zoom)), max(1, int(picture.height * zoom)))
    )
    drawing.draw_box(picture, ((box - np.tile(corner, 2)) * zoom).tolist(), drawing.GREEN)
    picture.save(content := io.BytesIO(), "JPEG", quality=80)
    return content.getvalue()
