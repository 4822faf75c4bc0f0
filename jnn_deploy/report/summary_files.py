"""A summary as a spreadsheet and as one page that needs nothing else."""

import csv
from base64 import b64encode
from collections import defaultdict
from html import escape

import numpy as np

from jnn_deploy._support.files import replacing, write_whole
from jnn_deploy.report.summary import ON_SCREEN, UNOBSERVED, Record, Span, Summary

_COLUMNS = (
    "source query kind start end seconds observed_seconds appearances frames "
    "mean_size_percent largest_size_percent best_confidence"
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


def write_csv(summary: Summary) -> None:
    """With a byte-order mark, so that Excel reads names as they are."""
    with (
        replacing(summary.csv) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="replace") as file,
    ):
        table = csv.writer(file)
        table.writerow(_COLUMNS)
        for record in (r for records in summary.records.values() for r in records.values()):
            table.writerow(
                _row(record.total, record.on_screen, f"{_observed(record):.3f}", record.appearances)
            )
        table.writerows(_row(span, span.end - span.start, "", "") for span in summary.spans())


def write_html(summary: Summary) -> None:
    ends = {
        s: max((r.total.end for r in each.values()), default=0)
        for s, each in summary.records.items()
    }
    marks: dict[tuple[str, str, str], np.ndarray] = defaultdict(lambda: np.zeros(_STEPS + 1, bool))
    for span in summary.spans():
        if ends[span.source]:
            first, last = (round(t / ends[span.source] * _STEPS) for t in (span.start, span.end))
            first = min(first, _STEPS - 1)
            marks[span.source, span.query, span.kind][first : min(max(last, first + 1), _STEPS)] = (
                True
            )
    parts = []
    for source, records in summary.records.items():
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
    write_whole(summary.html, (_PAGE % "\n".join(parts)).encode(errors="replace"))


def _row(span: Span, seconds: float, observed: str, appearances: int | str) -> list[object]:
    times = [f"{value:.3f}" for value in (span.start, span.end, seconds)]
    sizes = (100 * span.size_sum / max(1, span.frames), 100 * span.largest, span.best)
    seen = [f"{value:.3f}" if span.frames else "" for value in sizes]
    return [
        _text(span.source),
        _text(span.query),
        span.kind,
        *times,
        observed,
        appearances,
        span.frames,
        *seen,
    ]


def _text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return (
        f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name[:1] in "\t\r" else name
    )


def _observed(record: Record) -> float:
    return record.total.end - record.total.start - record.unobserved


def _sentence(record: Record) -> str:
    total, observed = record.total, _observed(record)
    if not total.frames:
        return f"Not seen in {observed:.1f} s observed." if observed else "Not found."
    size = f"Size {total.size_sum / total.frames:.1%} on average, {total.largest:.1%} at most."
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
