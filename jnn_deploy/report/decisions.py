"""What a person decided on the review page, and the results as those decisions leave them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from jnn_deploy._support.files import read_text
from jnn_deploy._support.names import canonical
from jnn_deploy.errors import JnnError, check_query_names
from jnn_deploy.report.finds import Finds, group
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.results import Results
from jnn_deploy.report.totals import Rules

FORMAT = 3  # of the file of decisions
Seconds = Annotated[float, msgspec.Meta(ge=0)]
WRONG = -1  # in place of a query, for a find that belongs to none
_UNJUDGED = -2  # in place of a query, for a find with no verdict
_SCORE_ROUNDING = 1e-6
_BOX_ROUNDING = 0.1  # px
Owners = dict[int, int]  # by find, the query that a person gave it to, or WRONG


class Verdict(msgspec.Struct):
    """A verdict on the find that holds this box. If right or moved, it counts at any score."""

    source: str
    frame: int
    query: str
    xyxy: tuple[float, float, float, float]
    verdict: Literal["right", "wrong", "moved"]
    to: str | None = None  # the query that it was moved to

    def __post_init__(self) -> None:
        self.query = canonical(self.query)
        self.to = self.to and canonical(self.to)


class Decisions(msgspec.Struct, forbid_unknown_fields=True):
    """The file that the page saves."""

    format: int = FORMAT
    bridge: Seconds = 0.0
    min_seconds: Seconds = 0.0
    thresholds: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]] = {}
    finds: list[Verdict] = []
    linking: Seconds | None = None  # the bridge that made the page's finds, if it is another

    def __post_init__(self) -> None:
        self.thresholds = {canonical(name): conf for name, conf in self.thresholds.items()}


def read_decisions(path: Path) -> Decisions:
    kind = "decisions saved from a report's page"
    try:
        decisions = msgspec.json.decode(read_text(path, kind), type=Decisions)
    except (msgspec.DecodeError, RecursionError) as error:
        raise JnnError(f"{path} holds no decisions ({error})", f"give {kind}") from error
    if decisions.format > FORMAT:
        raise JnnError(f"{path} is from a newer jnn-deploy", "upgrade to open it")
    return decisions


@dataclass(frozen=True)
class Review:
    """Results with a person's decisions. A `number` is an index into the results' footage."""

    results: Results
    rules: Rules
    thresholds: list[float]  # for each query
    finds: list[Finds]  # for each footage
    owners: list[Owners]  # for each footage
    linking: float = 0.0  # the bridge with which boxes were grouped into finds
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
        # Verdicts are on the finds that the page showed, and those depend on its bridge.
        if not decisions.finds:
            linking = rules.bridge
        elif decisions.linking is None:
            linking = decisions.bridge
        else:
            linking = decisions.linking
        finds = [group(footage, linking) for footage in results.footage]
        thresholds = _thresholds(results, decisions.thresholds, conf)
        warnings = _check_thresholds(results, thresholds)
        if decisions.format < 3 and decisions.finds:
            owners = _migrated_owners(results, finds, decisions)
        else:
            owners = _owners(results, finds, decisions.finds)
        return cls(results, rules, thresholds, finds, owners, linking, warnings)

    def best_box(self, number: int, find: int) -> tuple[Footage, int]:
        """That footage, and the index of the find's best box in it."""
        return self.results.footage[number], int(self.finds[number].best_box[find])

    def query_of(self, number: int, find: int) -> int:
        """The query that a find counts for, or WRONG if it does not count."""
        if find in self.owners[number]:
            return self.owners[number][find]
        footage, box = self.best_box(number, find)
        query = int(footage.boxes.query[box])
        return query if footage.boxes.confidence[box] >= self._least_score(query) else WRONG

    def counted(self, number: int) -> Footage:
        """That footage with the boxes that count, each under its final query."""
        footage = self.results.footage[number]
        finds = self.finds[number]
        boxes = footage.boxes
        owner_of_find = np.full(len(finds.best_box), _UNJUDGED)
        for find, owner in self.owners[number].items():
            owner_of_find[find] = owner
        owner_of_box = owner_of_find[finds.of_box]
        least_scores = np.array([self._least_score(n) for n in range(len(self.thresholds))])
        passes = (owner_of_box == _UNJUDGED) & (boxes.confidence >= least_scores[boxes.query])
        accepted = owner_of_box >= 0
        boxes = replace(boxes, query=np.where(accepted, owner_of_box, boxes.query))
        return footage.with_boxes(boxes[np.flatnonzero(passes | accepted)])

    def _least_score(self, query: int) -> float:
        """At the run's own threshold every box counts, even a tracked one that scores less."""
        threshold = self.thresholds[query]
        return threshold if threshold > self.results.floors[query] else 0.0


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


def _owners(results: Results, finds: Sequence[Finds], verdicts: Sequence[Verdict]) -> list[Owners]:
    footage_of = defaultdict[str, list[int]](list)  # by source
    for number, footage in enumerate(results.footage):
        footage_of[canonical(footage.source)].append(number)
    owners: list[Owners] = [{} for _ in finds]
    for verdict in verdicts:
        owner = _owner(verdict, results.names)
        numbers = footage_of[canonical(verdict.source)]
        spelled_alike = [n for n in numbers if results.footage[n].source == verdict.source]
        number, box = _judged_box(results, spelled_alike or numbers, verdict)
        find = int(finds[number].of_box[box])
        owners[number][find] = owner
    return owners


def _owner(verdict: Verdict, names: list[str]) -> int:
    check_query_names([verdict.query], names)
    if verdict.verdict == "wrong":
        return WRONG
    if verdict.verdict == "right":
        return names.index(verdict.query)
    moved_to = verdict.to or ""
    check_query_names([moved_to], names)
    return names.index(moved_to)


def _judged_box(results: Results, numbers: Sequence[int], verdict: Verdict) -> tuple[int, int]:
    """Which of that footage holds the verdict's box, and the box's index there."""
    query = results.names.index(verdict.query)
    for number in numbers:
        footage = results.footage[number]
        for row in np.flatnonzero(footage.index == verdict.frame).tolist():
            in_frame = footage.boxes.in_frame(row)
            for box in range(in_frame.start, in_frame.stop):
                distance = np.abs(footage.boxes.xyxy[box] - verdict.xyxy).max()
                if footage.boxes.query[box] == query and distance < _BOX_ROUNDING:
                    return number, box
    raise JnnError(
        f"the results have no {verdict.query!r} at {list(verdict.xyxy)} in frame {verdict.frame} "
        f"of {verdict.source}",
        "give the results that the decisions were made on",
    )


def _migrated_owners(
    results: Results, finds: Sequence[Finds], decisions: Decisions
) -> list[Owners]:
    """Up to format 2, a find took in a lone box however far off. A verdict is on all its parts."""
    old_finds = [group(footage, decisions.bridge, math.inf) for footage in results.footage]
    old_owners = _owners(results, old_finds, decisions.finds)
    owners = []
    for new, old, judged in zip(finds, old_finds, old_owners, strict=True):
        part_of = old.of_box[new.best_box].tolist()  # for each new find, the old one that held it
        owners.append({find: judged[held] for find, held in enumerate(part_of) if held in judged})
    return owners
