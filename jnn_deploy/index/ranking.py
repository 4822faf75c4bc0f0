"""The frames that a search has found something in, as matches, best first."""

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.index import thumbnails
from jnn_deploy.index.catalogue import Content, FrameInfo
from jnn_deploy.search.nearest import Found

_SAME_PLACE = 0.5  # the IoU from which two frames' boxes may be on one object
_NEIGHBOURS = 4  # hits on each side in time, with which a frame of a clip is compared


@dataclass(frozen=True, eq=False)
class Hit:
    frame: int
    info: FrameInfo
    content: Content
    found: Found
    thumbnail: bytes | None = None
    below_threshold: bool = False  # then its one row is no detection, but its best candidate

    @property
    def logit(self) -> float:
        return float(self.found.rows[0, row.LOGIT])

    def by_best_candidate(self) -> "Hit":
        """For a frame that has no detection."""
        found = self.found._replace(rows=self.found.best[:1])
        return replace(self, found=found, below_threshold=True)


class Match(NamedTuple):
    hit: Hit  # the best of its frames
    path: str
    times: tuple[tuple[float, float], ...]  # in a clip, the spans that its frames cover


class Ranking:
    def __init__(self, top: int | None) -> None:
        self._top = top
        self._groups: dict[Hit, list[Hit]] = {}  # for each hit, all that are one match with it
        self._in_clip = defaultdict[int, list[Hit]](list)  # by content, in the order of time

    def add(self, hit: Hit) -> None:
        self._groups[hit] = [hit]
        if hit.thumbnail is None:
            return
        hits = self._in_clip[hit.info.content]
        place = bisect.bisect(hits, hit.info.time, key=lambda each: each.info.time)
        for other in hits[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]:
            if self._groups[other] is not self._groups[hit] and _show_the_same(hit, other):
                self._join(hit, other)
        hits.insert(place, hit)

    def matches(self) -> list[Match]:
        groups = {id(group): group for group in self._groups.values()}.values()
        matches = []
        for group in groups:
            best = max(group, key=lambda hit: (hit.logit, -hit.info.number))
            matches += [Match(best, path, _spans(group)) for path in best.content.files]
        matches.sort(key=lambda match: (-match.hit.logit, match.path, match.hit.info.number))
        return matches[: self._top]

    def bar(self) -> tuple[float, set[int]]:
        """The logit that a frame needs to get among the top, and the clips that are there now."""
        if self._top is None:
            return -math.inf, set()
        matches = self.matches()
        clips = {match.hit.info.content for match in matches if match.times}
        return matches[-1].hit.logit if len(matches) == self._top else -math.inf, clips

    def _join(self, first: Hit, second: Hit) -> None:
        smaller, larger = sorted((self._groups[first], self._groups[second]), key=len)
        larger += smaller
        self._groups.update(dict.fromkeys(smaller, larger))


def _show_the_same(first: Hit, second: Hit) -> bool:
    """Both frames look alike, and each box in either has one of its query in the other."""
    if first.below_threshold != second.below_threshold:
        return False
    some = first.found.rows
    others = second.found.rows
    same_query = some[:, None, row.QUERY] == others[:, row.QUERY]
    paired = same_query & (overlap(some[:, row.BOX], others[:, row.BOX]) >= _SAME_PLACE)
    if not (paired.any(0).all() and paired.any(1).all()):
        return False
    assert first.thumbnail
    assert second.thumbnail
    boxes = some[:, row.BOX] / np.tile([first.info.width, first.info.height], 2)
    return thumbnails.are_alike(first.thumbnail, second.thumbnail, boxes)


def _spans(group: list[Hit]) -> tuple[tuple[float, float], ...]:
    spans: list[tuple[float, float]] = []
    for start, end in sorted((hit.info.time, hit.info.until) for hit in group if hit.thumbnail):
        if spans and spans[-1][1] >= start:
            start, _ = spans.pop()
        spans.append((start, end))
    return tuple(spans)
