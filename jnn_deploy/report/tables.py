"""A report's spreadsheets, and the one function that writes a CSV file."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jnn_deploy._support.files import replacing
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.review import Review
from jnn_deploy.report.totals import ScreenTime, Span

TOTALS = "totals.csv"
APPEARANCES = "appearances.csv"
COUNTS = "counts.csv"
_TOTAL_COLUMNS = (
    "source query seconds appearances boxes share_percent covered_percent observed_seconds "
    "best_confidence threshold"
).split()
_APPEARANCE_COLUMNS = "source query start end seconds boxes covered_percent best_confidence".split()
Cell = str | int | float | None


class Total(NamedTuple):
    """One query in one footage."""

    footage: Footage
    query: int
    appearances: list[Span]
    whole: ScreenTime


def totals(review: Review) -> list[Total]:
    """For each source, each query that was searched for in it or was given one of its cards."""
    rows = []
    for number in range(len(review.cards)):
        footage = review.counted(number).footage
        with_boxes = set(footage.boxes.query.tolist()) if footage.still else None
        for query in range(len(review.results.names)):
            whole = ScreenTime(review.rules)
            appearances = []
            # Most pictures show few of the queries, and have no time to count for the others.
            if with_boxes is None or query in with_boxes:
                spans = whole.add(footage, query) + whole.finish()
                appearances = [span for span in spans if span.observed]
            was_sought = query in footage.sought or not footage.sought
            if appearances or was_sought:
                rows.append(Total(footage, query, appearances, whole))
    return rows


def write_tables(totals: Sequence[Total], review: Review, folder: Path) -> None:
    names = review.results.names
    write_csv(folder / TOTALS, _TOTAL_COLUMNS, _total_rows(totals, review))
    write_csv(folder / APPEARANCES, _APPEARANCE_COLUMNS, _appearance_rows(totals, names))
    if any(total.footage.still for total in totals):
        write_csv(folder / COUNTS, ["source", *names], _count_rows(totals, review))


def _total_rows(totals: Sequence[Total], review: Review) -> Iterator[list[Cell]]:
    seconds_of_all_queries = defaultdict[str, float](float)
    for total in totals:
        seconds_of_all_queries[total.footage.label] += total.whole.seconds
    for total in totals:
        source = total.footage.label
        whole = total.whole
        share = whole.seconds / (seconds_of_all_queries[source] or 1)
        yield [
            source,
            review.results.names[total.query],
            whole.seconds,
            whole.appearances,
            whole.boxes,
            100 * share,
            100 * whole.stats.covered,
            whole.observed_seconds,
            whole.stats.best,
            str(review.thresholds[total.query]),  # as text, so that it is not rounded
        ]


def _appearance_rows(totals: Sequence[Total], names: Sequence[str]) -> Iterator[list[Cell]]:
    for total in totals:
        if total.footage.still:
            continue
        for appearance in total.appearances:
            yield [
                total.footage.label,
                names[total.query],
                appearance.start,
                appearance.end,
                appearance.seconds,
                appearance.stats.boxes,
                100 * appearance.stats.covered,
                appearance.stats.best,
            ]


def _count_rows(totals: Sequence[Total], review: Review) -> Iterator[list[Cell]]:
    results = review.results
    counts = {each.label: [0] * len(results.names) for each in results.footage if each.still}
    for total in totals:
        if total.footage.still:
            counts[total.footage.label][total.query] += total.whole.boxes
    for source, by_query in counts.items():
        yield [source, *by_query]


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """With a byte-order mark, so that Excel reads names as they are."""
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="replace") as file,
    ):
        table = csv.writer(file)
        table.writerow(map(_formatted, columns))
        table.writerows(map(_formatted, row) for row in rows)


def _formatted(cell: Cell) -> Cell:
    if isinstance(cell, float):
        return f"{cell:.3f}"
    if isinstance(cell, str) and _would_run_as_formula(cell):
        return f"'{cell}"
    return cell


def _would_run_as_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
