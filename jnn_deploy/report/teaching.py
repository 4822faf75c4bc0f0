"""Better queries from a review's decisions.

A crop that is added to a query can draw in its rivals' objects, or background. So all the queries
are searched together on whole frames, one new crop for each at a time. A crop stays only if it
mends a decision that its query got wrong, and changes nothing else for the worse.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jnn_deploy._support.progress import Progress, unwatched
from jnn_deploy.detections import Detections
from jnn_deploy.detector import Detector
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.options.model import as_keywords
from jnn_deploy.query import Query, is_blank
from jnn_deploy.report.lessons import Case, Lesson, NamedBoxes

log = logging.getLogger("jnn_deploy")
MOST_ROUNDS = 6  # and so the most crops for a query: each further one slows the search
_LEAST_EXAMPLE_SIDE = 6  # px
_LEAST_UNLIKE_SIDE = 32  # px. A smaller wrong crop looks as much like the object as unlike it.
_SAME_BOX_IOU = 0.3
_RIVAL_CONF = 0.1  # from this score on, a query may have lowered another's on one object
_MOST_NAMED = 3  # frames in one warning
_ADVICE = (
    "Teaching leaves out a crop that would change results which nobody has judged. Review more of "
    "the similar objects and teach again, or add the crop to the query yourself."
)
_Queries = dict[str, Query]  # by name


class _Fault(NamedTuple):
    """A decision that its query gets wrong."""

    lesson: int
    case: int


class Teacher:
    """Each query is tried at the threshold that it will have: its own, or else the model's."""

    def __init__(
        self, detector: Detector, lessons: Sequence[Lesson], progress: Progress = unwatched
    ) -> None:
        self._detector = detector
        self._lessons = lessons
        self._progress = progress

    def teach(
        self, pupils: Sequence[Query], rivals: Sequence[Query] = ()
    ) -> tuple[list[Query], list[str]]:
        """The taught queries, and warnings. `rivals` are in each search, and are not changed."""
        queries = {query.name: query for query in (*rivals, *pupils)}
        names = [query.name for query in pupils]
        found = self._search(queries)
        tried: set[_Fault] = set()
        for _ in range(MOST_ROUNDS):
            faults = self._faults(found)
            proposals = self._proposals([queries[name] for name in names], faults, tried)
            if not proposals:
                break
            while proposals:  # until all that are left pass together
                trial = self._search(queries | proposals)
                accepted = self._accepted(queries, proposals, found, trial)
                if accepted == proposals:
                    queries |= accepted
                    found = trial
                    break
                proposals = accepted

        faults = self._faults(found)
        warnings: list[str] = []
        for old in pupils:
            self._embed(queries[old.name])
            self._log_changes(old, queries[old.name])
            warnings += self._warnings(old.name, faults[old.name])
        if warnings:
            warnings.append(_ADVICE)
        return [queries[name] for name in names], warnings

    def _search(self, queries: _Queries) -> list[Detections]:
        listed = list(queries.values())
        found = []
        for lesson in self._lessons:
            found.append(self._detector.detect(lesson.pixels, listed, **lesson.options))
            self._progress(len(found), len(self._lessons))
        return found

    def _case(self, fault: _Fault) -> Case:
        return self._lessons[fault.lesson].cases[fault.case]

    def _faults(self, found: Sequence[Detections]) -> dict[str, list[_Fault]]:
        """By query."""
        faults = defaultdict[str, list[_Fault]](list)
        for number, (lesson, boxes) in enumerate(zip(self._lessons, found, strict=True)):
            for index, case in enumerate(lesson.cases):
                if (case.query in _names_at(case.box, boxes)) != case.is_right:
                    faults[case.query].append(_Fault(number, index))
        return faults

    def _proposals(
        self, queries: Sequence[Query], faults: Mapping[str, list[_Fault]], tried: set[_Fault]
    ) -> _Queries:
        """Each query with the crop of one fault more. That fault is added to `tried`."""
        proposals = {}
        for query in queries:
            untried = [fault for fault in faults[query.name] if fault not in tried]
            usable = [fault for fault in untried if self._can_learn(query, self._case(fault))]
            if not usable:
                continue
            fault = max(usable, key=lambda each: _urgency(self._case(each)))
            tried.add(fault)
            case = self._case(fault)
            if case.is_right:
                proposals[query.name] = replace(query, pictures=(*query.pictures, case.crop))
            else:
                proposals[query.name] = replace(query, unlike=(*query.unlike, case.crop))
        return proposals

    def _can_learn(self, query: Query, case: Case) -> bool:
        if min(case.crop.size) < _LEAST_EXAMPLE_SIDE:
            return False
        if case.is_right:
            return not is_blank(case.crop)
        is_supported = "unlike" in self._detector.engine.method.supported_options
        least_side: float = _LEAST_UNLIKE_SIDE
        if query.pictures:  # a small example needs small negatives
            least_side = min(least_side, 0.75 * max(query.pictures[0].size))
        return (is_supported or query.match == "instance") and max(case.crop.size) >= least_side

    def _accepted(
        self,
        queries: _Queries,
        proposals: _Queries,
        before: Sequence[Detections],
        after: Sequence[Detections],
    ) -> _Queries:
        faults_before = self._faults(before)
        faults_after = self._faults(after)
        helpful = {
            name: query
            for name, query in proposals.items()
            if set(faults_after[name]) < set(faults_before[name])
        }
        new_examples = [
            _last_example_alone(query)
            for name, query in proposals.items()
            if len(query.pictures) > len(queries[name].pictures)
        ]
        harmful: set[str] = set()
        for lesson, old, new in zip(self._lessons, before, after, strict=True):
            for name, box in _stray_boxes(lesson, old, new):
                harmful |= {name, *_names_at(box, old)}  # and whichever let go of that object
            lost = list(_lost_boxes(lesson, old, new))
            harmful.update(name for name, _ in lost)
            if lost and new_examples:  # one that matches an object lowers its rivals' scores
                options = {**lesson.options, "exclusive": False}
                matches = self._detector.detect(lesson.pixels, new_examples, **options)
                harmful.update(*(_names_at(box, matches) for _, box in lost))
        return {name: query for name, query in helpful.items() if name not in harmful}

    def _embed(self, query: Query) -> None:
        if query.awaits_embedding:
            with suppress(JnnError):  # with no model for it, saving says what is lost
                self._detector.encode(query)

    def _log_changes(self, old: Query, new: Query) -> None:
        if any(case.query == old.name for lesson in self._lessons for case in lesson.cases):
            log.info(
                "%s: added %d examples and %d unlike",
                old.name,
                len(new.pictures) - len(old.pictures),
                len(new.unlike) - len(old.unlike),
            )

    def _warnings(self, name: str, faults: Sequence[_Fault]) -> Iterator[str]:
        for is_right, what in (
            (True, "misses {} that should count"),
            (False, "keeps {} that should not"),
        ):
            own = [fault for fault in faults if self._case(fault).is_right == is_right]
            if own:
                labels = list(dict.fromkeys(self._lessons[fault.lesson].label for fault in own))
                where = ", ".join(labels[:_MOST_NAMED])
                more = " and more" if len(labels) > _MOST_NAMED else ""
                yield (
                    f"{name} could not be taught every decision: "
                    f"it {what.format(len(own))}, in {where}{more}"
                )


def _urgency(case: Case) -> tuple[bool, int]:
    """To miss a confirmed object is the worse fault, and the largest crop has the most detail."""
    return case.is_right, min(case.crop.size)


def _names_at(box: Floats, boxes: Detections | NamedBoxes) -> set[str]:
    """The queries that have a box on that object."""
    ious = overlap(box[None].astype(np.float32), boxes.xyxy)[0]
    return {boxes.names[n] for n in np.flatnonzero(ious > _SAME_BOX_IOU).tolist()}


def _decided(lesson: Lesson, is_right: bool) -> NamedBoxes:
    cases = [case for case in lesson.cases if case.is_right == is_right]
    xyxy = np.reshape([case.box for case in cases], (-1, 4)).astype(np.float32)
    return NamedBoxes([case.query for case in cases], xyxy)


def _last_example_alone(query: Query) -> Query:
    options = {**as_keywords(query), "words": ()}
    return Query(query.name, query.pictures[-1:], conf=_RIVAL_CONF, **options)


def _stray_boxes(
    lesson: Lesson, before: Detections, after: Detections
) -> Iterator[tuple[str, Floats]]:
    """Those that are new, and that the review does not bear out."""
    confirmed = _decided(lesson, is_right=True)
    for name, box in zip(after.names, after.xyxy, strict=True):
        earlier_owners = _names_at(box, before)
        if name in earlier_owners or name in _names_at(box, confirmed):
            continue
        is_another_querys = bool((earlier_owners | _names_at(box, lesson.counted)) - {name})
        was_a_weak_candidate = name in _names_at(box, lesson.reported)
        if is_another_querys or not was_a_weak_candidate:
            yield name, box


def _lost_boxes(
    lesson: Lesson, before: Detections, after: Detections
) -> Iterator[tuple[str, Floats]]:
    """Those that have gone, though no decision was against them."""
    wrong = _decided(lesson, is_right=False)
    for name, box in zip(before.names, before.xyxy, strict=True):
        if name not in _names_at(box, after) and name not in _names_at(box, wrong):
            yield name, box
