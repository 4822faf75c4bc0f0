"""The results as a person's decisions leave them. page/totals.js does the same in a browser."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.errors import JnnError, check_query_names
from jnn_deploy.geometry import poses
from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.report.cards import SAME_OBJECT_IOU, Cards, group, objects_of
from jnn_deploy.report.decisions import Decisions
from jnn_deploy.report.footage import NO_TRACK, Boxes, Footage, Indices
from jnn_deploy.report.matching import WRONG, Added, Matcher, Owners
from jnn_deploy.report.results import Results
from jnn_deploy.report.totals import Rules, runs

ADDED = -1  # in place of a box of the results
_UNJUDGED = -2  # in place of a query, for a card with no verdict
_SCORE_ROUNDING = 1e-6


class Counted(NamedTuple):
    """What counts in one footage."""

    footage: Footage  # with only those boxes, each under its final query
    origins: Indices  # of each of them: its index among the results' boxes, or ADDED
    query_of_card: Indices  # or WRONG, if the card does not count


@dataclass(frozen=True)
class Review:
    """A `number` is an index into the results' footage."""

    results: Results
    rules: Rules
    thresholds: list[float]  # for each query
    # These three have an entry for each footage.
    cards: list[Cards]
    owners: list[Owners]
    added: list[list[Added]]
    linking: float = 0.0  # the bridge with which boxes were grouped into cards
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        results: Results,
        decisions: Decisions,
        conf: Mapping[str | None, float],
        bridge: float | None,
        min_seconds: float | None,
    ) -> "Review":
        """Flags come before the file. In `conf`, None stands for every query."""
        rules = Rules(
            bridge=decisions.bridge if bridge is None else bridge,
            min_seconds=decisions.min_seconds if min_seconds is None else min_seconds,
        )
        # Verdicts are on the cards that the page showed, and those depend on its bridge.
        if not decisions.verdicts:
            linking = rules.bridge
        elif decisions.linking is None:
            linking = decisions.bridge
        else:
            linking = decisions.linking
        cards = [group(footage, linking) for footage in results.footage]
        thresholds = _thresholds(results, decisions.thresholds, conf)
        matcher = Matcher(results)
        return cls(
            results=results,
            rules=rules,
            thresholds=thresholds,
            warnings=_check_thresholds(results, thresholds),
            cards=cards,
            owners=matcher.owners(decisions, cards),
            added=matcher.added(decisions),
            linking=linking,
        )

    def counted(self, number: int) -> Counted:
        footage = self.results.footage[number]
        cards = self.cards[number]
        query_of_box = self._query_of_each_box(number)
        duplicates = _duplicates(footage.boxes, query_of_box)
        origins = np.flatnonzero((query_of_box != WRONG) & ~duplicates)
        kept = footage.with_boxes(replace(footage.boxes, query=query_of_box)[origins])
        if self.rules.min_seconds and not footage.still:
            lasting = _in_lasting_appearances(kept, self.rules)
            origins = origins[lasting]
            kept = kept.with_boxes(kept.boxes[lasting])

        # A card that was moved onto another object counts only if most of its boxes are new there.
        count = len(cards.best_box)
        new_boxes = np.bincount(cards.of_box[origins], minlength=count)
        counts = new_boxes > np.bincount(cards.of_box[duplicates], minlength=count)
        query_of_card = np.where(counts, query_of_box[cards.best_box], WRONG)

        for added in self.added[number]:
            if not _has_box(kept.boxes, added):
                kept = kept.with_boxes(_with_added(kept.boxes, added))
                origins = np.append(origins, ADDED)
        return Counted(kept, origins, query_of_card)

    def pose(self, number: int, counted: Counted, box: int) -> poses.Poses:
        """Of one of the boxes that count."""
        if counted.origins[box] == ADDED:
            return poses.from_boxes(counted.footage.boxes.xyxy[box])
        return self.results.footage[number].pose(counted.origins[box])

    def _query_of_each_box(self, number: int) -> Indices:
        """WRONG for those that were marked so, or are under their thresholds."""
        boxes = self.results.footage[number].boxes
        cards = self.cards[number]
        owner_of_card = np.full(len(cards.best_box), _UNJUDGED)
        for card, owner in self.owners[number].items():
            owner_of_card[card] = owner
        owners = owner_of_card[cards.of_box]
        # At the run's own threshold every box counts, even a tracked one that scores less.
        thresholds = np.array(self.thresholds)
        least_scores = np.where(thresholds > self.results.floors, thresholds, 0)
        by_score = np.where(boxes.confidence >= least_scores[boxes.query], boxes.query, WRONG)
        return np.where(owners == _UNJUDGED, by_score, owners)


def _duplicates(boxes: Boxes, query_of_box: Indices) -> NDArray[np.bool_]:
    """The boxes that were moved to a query which has a box on that object already."""
    duplicates = np.zeros(len(boxes), bool)
    is_moved = (query_of_box != WRONG) & (query_of_box != boxes.query)
    if not is_moved.any():
        return duplicates
    objects = objects_of(boxes)
    staying = np.isin(objects, objects[is_moved]) & ~is_moved
    taken = set(zip(objects[staying].tolist(), query_of_box[staying].tolist(), strict=True))
    for box in np.flatnonzero(is_moved).tolist():
        key = (int(objects[box]), int(query_of_box[box]))
        duplicates[box] = key in taken
        taken.add(key)
    return duplicates


def _has_box(boxes: Boxes, added: Added) -> bool:
    own = boxes.xyxy[boxes.query == added.query]
    return bool((overlap(np.array([added.xyxy], np.float32), own) >= SAME_OBJECT_IOU).any())


def _with_added(boxes: Boxes, added: Added) -> Boxes:
    """Of a picture, which has one row."""
    return Boxes(
        frame=np.append(boxes.frame, 0),
        query=np.append(boxes.query, added.query),
        confidence=np.append(boxes.confidence, 1.0),
        xyxy=np.vstack([boxes.xyxy, np.array(added.xyxy, np.float32)]),
        track=np.append(boxes.track, NO_TRACK),
    )


def _in_lasting_appearances(footage: Footage, rules: Rules) -> NDArray[np.bool_]:
    """For each box: whether its appearance is one that `rules.min_seconds` keeps."""
    boxes = footage.boxes
    lasting = np.zeros(len(boxes), bool)
    for query in np.unique(boxes.query):
        of_query = np.flatnonzero(boxes.query == query)
        frames, first_box = np.unique(boxes.frame[of_query], return_index=True)
        box_edges = np.append(first_box, len(of_query))
        for first, stop in zip(*runs(footage, frames, rules), strict=True):
            lasting[of_query[box_edges[first] : box_edges[stop]]] = True
    return lasting


def _thresholds(
    results: Results, saved: Mapping[str, float], conf: Mapping[str | None, float]
) -> list[float]:
    """For each query: its own flag, or the flag for all, or the saved one, or else the run's."""
    flagged = [name for name in conf if name is not None]
    check_query_names([*saved, *flagged], results.names)
    thresholds = []
    for name, of_the_run in zip(results.names, results.thresholds, strict=True):
        choices = (conf.get(name), conf.get(None), saved.get(name), of_the_run)
        thresholds.append(next(choice for choice in choices if choice is not None))
    return thresholds


def _check_thresholds(results: Results, thresholds: Sequence[float]) -> list[str]:
    """Refuse one below the run's. Where the run's is only a guess, return a warning instead."""
    warnings = []
    for query, threshold in enumerate(thresholds):
        name = results.names[query]
        floor = results.floors[query]
        if threshold >= floor - _SCORE_ROUNDING:
            continue
        if results.stated[query]:
            raise JnnError(
                f"{threshold:g} is below the threshold of {floor:g} that the run used for {name!r}",
                f"run jnn-detect again with --conf {threshold:g}",
            )
        warnings.append(
            f"These results do not say which threshold the run used, and {name!r} has no score "
            f"under {floor:g}. Boxes that the run left out cannot come back."
        )
    return warnings
