"""A summary as a spreadsheet and as one page that needs nothing else."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jnn_deploy._support.files import write_whole
from jnn_deploy.report import tables
from jnn_deploy.report.totals import Appearance

ON_SCREEN, UNOBSERVED = "on screen", "unobserved"
_COLUMNS = (
    "source query kind start end seconds observed_seconds appearances frames "
    "mean_size_percent largest_size_percent best_confidence covered_percent"
).split()
_STEPS = 1000  # of a timeline
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Screen time</title>
<style>
body {font: 15px system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em}
h2 {border-bottom: 1px solid #ccc; overflow-wrap: anywhere} h3 {margin-bottom: 0}
svg {width: 100%%; height: 24px; background: #e9e9e9; display: block}
.on {fill: #1a8a45} .gap {fill: #f0b429}
.axis {display: flex; justify-content: space-between}
figure {display: inline-block; margin: .5em .8em 0 0}
figcaption, .axis {color: #555; font-size: 85%%}
</style>
<h1>Screen time</h1>
<p>Green: on screen. Grey: absent. Amber: not observed. Size is the share of the frame.</p>
%s
</html>
"""


@dataclass
class Span(Appearance):
    source: str = ""
    query: str = ""
    kind: str = ""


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
    showing: int = 0  # changes between appearances


Records = Mapping[str, Mapping[str, Record]]  # by source, then by query


def write_csv(path: Path, by_source: Records, spans: Iterable[Span]) -> None:
    records = (record for each in by_source.values() for record in each.values())
    totals = (_row(r.total, r.on_screen, float(_observed(r)), r.appearances) for r in records)
    parts = (_row(span, span.seconds, "", "") for span in spans)
    tables.write_csv(path, _COLUMNS, chain(totals, parts))


def write_html(path: Path, by_source: Records, spans: Iterable[Span]) -> None:
    ends = {
        s: max((r.total.end for r in each.values()), default=0) for s, each in by_source.items()
    }
    marks: dict[tuple[str, str, str], np.ndarray] = defaultdict(lambda: np.zeros(_STEPS + 1, bool))
    for span in spans:
        if ends[span.source]:
            first, last = (round(t / ends[span.source] * _STEPS) for t in (span.start, span.end))
            first = min(first, _STEPS - 1)
            marks[span.source, span.query, span.kind][first : min(max(last, first + 1), _STEPS)] = (
                True
            )
    parts = []
    for source, records in by_source.items():
        parts.append(f"<h2>{escape(source)}</h2>")
        for name, record in records.items():
            parts.append(f"<h3>{escape(name)}</h3><p>{_sentence(record)}</p>")
            if end := ends[source]:
                gaps, shown = (marks[source, name, kind] for kind in (UNOBSERVED, ON_SCREEN))
                gaps[: round(record.total.start / end * _STEPS)] = True
                gaps[round(record.total.end / end * _STEPS) : _STEPS] = True
                parts.append(
                    f'<svg viewBox="0 0 {_STEPS} 1" preserveAspectRatio="none" role="img" '
                    f'aria-label="timeline">{_bars(gaps, "gap")}{_bars(shown, "on")}</svg>'
                    f'<div class="axis"><span>{_clock(0)}</span><span>{_clock(end)}</span></div>'
                )
            parts += [
                f'<figure><img alt="" src="data:image/jpeg;base64,{b64encode(t.jpeg).decode()}">'
                f"<figcaption>{_clock(t.time)}, {t.confidence:.2f}</figcaption></figure>"
                for t in sorted(record.thumbnails, key=lambda t: t.time)
                if t.jpeg
            ]
    write_whole(path, (_PAGE % "\n".join(parts)).encode(errors="replace"))


def _row(span: Span, seconds: float, observed: float | str, appearances: int | str) -> list[object]:
    sizes = 100 * span.largest_sum / max(1, span.frames), 100 * span.largest
    seen = (*sizes, span.best, 100 * span.covered) if span.frames else ("",) * 4
    times = map(float, (span.start, span.end, seconds))
    return [span.source, span.query, span.kind, *times, observed, appearances, span.frames, *seen]


def _observed(record: Record) -> float:
    return record.total.end - record.total.start - record.unobserved


def _sentence(record: Record) -> str:
    total, observed = record.total, _observed(record)
    if not total.frames:
        return f"Not seen in {observed:.1f} s observed." if observed else "Not found."
    size = f"Size {total.largest_sum / total.frames:.1%} on average, {total.largest:.1%} at most."
    if not observed:
        return f"Found. {size}"
    return (
        f"On screen for <b>{record.on_screen:.1f} s</b> of {observed:.1f} s observed "
        f"({record.on_screen / observed:.0%}). Appearances: {record.appearances}. {size}"
    )


def _bars(marked: np.ndarray, kind: str) -> str:
    edges = np.flatnonzero(np.diff(marked, prepend=False)).reshape(-1, 2)
    return "".join(f'<rect class="{kind}" x="{a}" width="{b - a}" height="1"/>' for a, b in edges)


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"
