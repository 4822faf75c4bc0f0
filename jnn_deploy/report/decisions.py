"""What a person decided on the review page, and the results as those decisions leave them."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from jnn_deploy._support.files import read_text
from jnn_deploy.errors import JnnError, check_query_names
from jnn_deploy.report.finds import Finds, group
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.results import Results
from jnn_deploy.report.totals import Rules

log = logging.getLogger("jnn_deploy")
FORMAT = 3
Seconds = Annotated[float, msgspec.Meta(ge=0)]
WRONG = -1  # in place of a query


class Verdict(msgspec.Struct):
    """On the find that holds this box. What is right or moved counts whatever its score."""

    source: str
    frame: int
    query: str
    xyxy: tuple[float, float, float, float]
    verdict: Literal["right", "wrong", "moved"]
    to: str | None = None  # the query that it was moved to


class Decisions(msgspec.Struct, forbid_unknown_fields=True):
    format: int = FORMAT
    bridge: Seconds = 0.0
    min_seconds: Seconds = 0.0
    thresholds: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]] = {}
    finds: list[Verdict] = []
    linking: Seconds | None = None  # the bridge that made the page's finds, if it is another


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
    results: Results
    rules: Rules
    thresholds: list[float]  # for each query
    finds: list[Finds]  # for each footage
    owners: list[dict[int, int]]  # for each footage, the query of each judged find, or WRONG
    linking: float = 0.0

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
            decisions.bridge if bridge is None else bridge,
            decisions.min_seconds if min_seconds is None else min_seconds,
        )
        # Verdicts are on the finds that the page showed, and those depend on its bridge.
        linking = decisions.bridge if decisions.linking is None else decisions.linking
        linking = linking if decisions.finds else rules.bridge
        finds = [group(footage, linking) for footage in results.footage]
        thresholds = _thresholds(results, decisions.thresholds, conf)
        if decisions.format < 3 and decisions.finds:
            owners = _migrated_owners(results, finds, decisions)
        else:
            owners = _owners(results, finds, decisions.finds)
        return cls(results, rules, thresholds, finds, owners, linking)

    def query_of(self, number: int, find: int) -> int:
        """The query that it counts for, or WRONG if it does not count."""
        boxes, box = self.results.footage[number].boxes, self.finds[number].best_box[find]
        query = int(boxes.query[box])
        threshold = self.thresholds[query]
        passes = threshold <= self.results.floors[query] or boxes.confidence[box] >= threshold
        return self.owners[number].get(find, query if passes else WRONG)

    def counted(self, number: int) -> Footage:
        """That footage with the boxes that count, each under its final query."""
        footage, finds = self.results.footage[number], self.finds[number]
        boxes, judged = footage.boxes, np.full(len(finds.best_box), -2)
        judged[list(self.owners[number])] = list(self.owners[number].values())
        owner = judged[finds.of_box]
        raised = np.where(np.greater(self.thresholds, self.results.floors), self.thresholds, 0)
        passes = (owner == -2) & (boxes.confidence >= raised[boxes.query])
        boxes = replace(boxes, query=np.where(owner >= 0, owner, boxes.query))
        return footage.with_boxes(boxes[np.flatnonzero(passes | (owner >= 0))])


def _thresholds(
    results: Results, saved: Mapping[str, float], conf: Mapping[str | None, float]
) -> list[float]:
    check_query_names([*saved, *(name for name in conf if name is not None)], results.names)
    chosen = []
    for name, floor, stated in zip(results.names, results.floors, results.stated, strict=True):
        threshold = conf.get(name, conf.get(None, saved.get(name, floor)))
        if threshold < floor - 1e-6 and stated:
            raise JnnError(
                f"{threshold:g} is below the threshold of {floor:g} that the run used for {name!r}",
                f"run jnn-detect again with --conf {threshold:g}",
            )
        if threshold < floor - 1e-6:
            log.warning(
                "These results do not say which threshold the run used, and %r has no score under "
                "%g. Boxes that the run left out cannot come back.",
                *(name, floor),
            )
        chosen.append(threshold)
    return chosen


def _owners(
    results: Results, finds: Sequence[Finds], verdicts: Sequence[Verdict]
) -> list[dict[int, int]]:
    names, places = results.names, dict[str, list[int]]()
    for number, footage in enumerate(results.footage):
        places.setdefault(footage.source, []).append(number)
    owners: list[dict[int, int]] = [{} for _ in finds]
    for each in verdicts:
        owner = (each.to or "") if each.verdict == "moved" else each.query
        check_query_names([each.query, owner], names)
        for number in places.get(each.source, ()):
            if (box := _box_of(results.footage[number], each, names.index(each.query))) is not None:
                find = int(finds[number].of_box[box])
                owners[number][find] = WRONG if each.verdict == "wrong" else names.index(owner)
                break
        else:
            raise JnnError(
                f"the results have no {each.query!r} at {list(each.xyxy)} in frame {each.frame} "
                f"of {each.source}",
                "give the results that the decisions were made on",
            )
    return owners


def _migrated_owners(
    results: Results, finds: Sequence[Finds], decisions: Decisions
) -> list[dict[int, int]]:
    """Up to format 2, a find took in a lone box however far off. A verdict is on all its parts."""
    wider = [group(footage, decisions.bridge, math.inf) for footage in results.footage]
    owners = []
    for now, then, judged in zip(
        finds, wider, _owners(results, wider, decisions.finds), strict=True
    ):
        wholes = then.of_box[now.best_box].tolist()
        owners.append({find: judged[whole] for find, whole in enumerate(wholes) if whole in judged})
    return owners


def _box_of(footage: Footage, verdict: Verdict, query: int) -> int | None:
    boxes = footage.boxes
    for row in np.flatnonzero(footage.index == verdict.frame):
        for box in range(*np.searchsorted(boxes.frame, (row, row + 1))):
            if boxes.query[box] == query and np.abs(boxes.xyxy[box] - verdict.xyxy).max() < 0.1:
                return box
    return None
