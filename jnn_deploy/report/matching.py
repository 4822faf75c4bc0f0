"""Finds the cards and the pictures that saved decisions are about."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jnn_deploy._support.names import canonical
from jnn_deploy.errors import JnnError, check_query_names
from jnn_deploy.report.cards import Cards, group
from jnn_deploy.report.decisions import Decisions, PlacedBox, Verdict
from jnn_deploy.report.results import Results

WRONG = -1  # in place of a query, for a card that belongs to none
Owners = dict[int, int]  # by card, the query that a person gave it to, or WRONG
_BOX_ROUNDING = 0.1  # px
_OTHER_RESULTS = "give the results that the decisions were made on"


class Added(NamedTuple):
    """An object that a person has boxed in a picture."""

    query: int
    xyxy: tuple[float, float, float, float]


class Matcher:
    """What it returns has an entry for each footage of the results."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._numbers = defaultdict[str, list[int]](list)  # of each source's footage
        for number, footage in enumerate(results.footage):
            self._numbers[canonical(footage.source)].append(number)

    def owners(self, decisions: Decisions, cards: Sequence[Cards]) -> list[Owners]:
        if decisions.format >= 3 or not decisions.verdicts:
            return self._owners(decisions.verdicts, cards)
        # Up to format 2, a card took in a lone box however far off. A verdict is on all its parts.
        old_cards = [group(each, decisions.bridge, math.inf) for each in self._results.footage]
        old_owners = self._owners(decisions.verdicts, old_cards)
        owners = []
        for new, old, judged in zip(cards, old_cards, old_owners, strict=True):
            part_of = enumerate(old.of_box[new.best_box].tolist())
            owners.append({card: judged[whole] for card, whole in part_of if whole in judged})
        return owners

    def added(self, decisions: Decisions) -> list[list[Added]]:
        results = self._results
        added: list[list[Added]] = [[] for _ in results.footage]
        for box in decisions.added:
            check_query_names([box.query], results.names)
            number = self._picture_of(box)
            left, top, right, bottom = box.xyxy
            width, height = results.footage[number].size[0].tolist()
            if left >= right or top >= bottom:
                raise JnnError(f"the added box {list(box.xyxy)} is empty", "give x1, y1, x2, y2")
            if min(left, top) < 0 or right > width or bottom > height:
                raise JnnError(
                    f"the added box {list(box.xyxy)} is not inside {box.source}", _OTHER_RESULTS
                )
            added[number].append(Added(results.names.index(box.query), box.xyxy))
        return added

    def _owners(self, verdicts: Sequence[Verdict], cards: Sequence[Cards]) -> list[Owners]:
        owners: list[Owners] = [{} for _ in cards]
        for verdict in verdicts:
            owner = _owner(verdict, self._results.names)
            number, box = self._judged_box(verdict)
            owners[number][int(cards[number].of_box[box])] = owner
        return owners

    def _footage_of(self, source: str) -> list[int]:
        """A folder may hold a file under each spelling of one name."""
        numbers = self._numbers[canonical(source)]
        spelled_alike = [n for n in numbers if self._results.footage[n].source == source]
        return spelled_alike or numbers

    def _picture_of(self, box: PlacedBox) -> int:
        for number in self._footage_of(box.source):
            footage = self._results.footage[number]
            if footage.still and footage.index[0] == box.frame:
                return number
        raise JnnError(
            f"a box was added to page {box.frame + 1} of {box.source}, "
            "and the results have no such picture",
            _OTHER_RESULTS,
        )

    def _judged_box(self, verdict: Verdict) -> tuple[int, int]:
        """The footage that holds the verdict's box, and the box's index there."""
        query = self._results.names.index(verdict.query)
        for number in self._footage_of(verdict.source):
            footage = self._results.footage[number]
            for row in np.flatnonzero(footage.index == verdict.frame).tolist():
                in_frame = footage.boxes.in_frame(row)
                boxes = footage.boxes[in_frame]
                distances = np.abs(boxes.xyxy - verdict.xyxy).max(1)
                matches = np.flatnonzero((boxes.query == query) & (distances < _BOX_ROUNDING))
                if len(matches):
                    return number, in_frame.start + int(matches[0])
        raise JnnError(
            f"the results have no {verdict.query!r} at {list(verdict.xyxy)} "
            f"in frame {verdict.frame} of {verdict.source}",
            _OTHER_RESULTS,
        )


def _owner(verdict: Verdict, names: list[str]) -> int:
    check_query_names([verdict.query], names)
    if verdict.verdict == "wrong":
        return WRONG
    if verdict.verdict == "right":
        return names.index(verdict.query)
    moved_to = verdict.to or ""
    check_query_names([moved_to], names)
    return names.index(moved_to)
