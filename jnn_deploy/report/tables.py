"""A report's spreadsheets."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jnn_deploy._support.files import replacing
from jnn_deploy.report.decisions import Review
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.totals import Appearance, appearances, observed

TOTALS, APPEARANCES, COUNTS = "totals.csv", "appearances.csv", "counts.csv"


class Total(NamedTuple):
    footage: Footage
    query: int
    appearances: list[Appearance]
    whole: Appearance  # their sums; it starts at 0 and ends at their total time


def totals(review: Review) -> list[Total]:
    """For each source, each query that was looked for in it or given one of its finds."""
    rows = []
    for number in range(len(review.finds)):
        footage = review.counted(number)
        present = set(footage.boxes.query.tolist()) if footage.still else None
        for query in range(len(review.results.names)):
            absent = present is not None and query not in present
            found = [] if absent else appearances(footage, query, review.rules)
            if found or query in footage.sought or not footage.sought:
                whole = Appearance(0, sum(each.seconds for each in found))
                for each in found:
                    whole.absorb(each)
                rows.append(Total(footage, query, found, whole))
    return rows


def write_tables(rows: Sequence[Total], review: Review, folder: Path) -> None:
    names, all_queries = review.results.names, dict[str, float]()
    for row in rows:
        all_queries[row.footage.label] = all_queries.get(row.footage.label, 0) + row.whole.seconds

    def total(row: Total) -> list[object]:
        seconds, source = row.whole.seconds, row.footage.label
        watched = (
            0 if row.footage.still else sum(b - a for a, b in observed(row.footage, row.query))
        )
        share = seconds / (all_queries[source] or 1)
        counts = len(row.appearances), row.whole.boxes
        rest = 100 * share, 100 * row.whole.covered, float(watched), row.whole.best
        return [
            source,
            names[row.query],
            float(seconds),
            *counts,
            *rest,
            str(review.thresholds[row.query]),
        ]

    columns = "source query seconds appearances boxes share_percent covered_percent "
    columns += "observed_seconds best_confidence threshold"
    write_csv(folder / TOTALS, columns.split(), map(total, rows))
    columns = "source query start end seconds boxes covered_percent best_confidence"
    write_csv(folder / APPEARANCES, columns.split(), _appearance_rows(rows, names))
    if any(row.footage.still for row in rows):
        write_csv(folder / COUNTS, ["source", *names], _count_rows(rows, review))


def _appearance_rows(rows: Sequence[Total], names: Sequence[str]) -> Iterator[list[object]]:
    for row in (row for row in rows if not row.footage.still):
        for each in row.appearances:
            times = each.start, each.end, each.seconds
            yield [
                row.footage.label,
                names[row.query],
                *times,
                each.boxes,
                100 * each.covered,
                each.best,
            ]


def _count_rows(rows: Sequence[Total], review: Review) -> Iterator[list[object]]:
    stills = (footage.label for footage in review.results.footage if footage.still)
    counts = {source: [0] * len(review.results.names) for source in stills}
    for row in (row for row in rows if row.footage.still):
        counts[row.footage.label][row.query] += row.whole.boxes
    return ([source, *each] for source, each in counts.items())


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """With a byte-order mark, so that Excel reads names as they are."""
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="replace") as file,
    ):
        table = csv.writer(file)
        table.writerow(map(_cell, columns))
        table.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.3f}"
    if not isinstance(value, str) or not value:
        return value
    formula = value.lstrip().startswith(("=", "+", "-", "@")) or value[0] in "\t\r"
    return f"'{value}" if formula else value
