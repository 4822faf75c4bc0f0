"""Who is searched when. Files wait for their searches; cameras take turns in the background."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from jnn_deploy.imaging.rows import Rows, no_rows
from jnn_deploy.video.following import MOST_HELD, Eyes, Follower, Seen, expected
from jnn_deploy.video.shots import Ended, Event, Item, Result, Shot, Skipped

MakeResult = Callable[[Seen, Rows, list[int]], Result]
_SLOWEST = 8.0  # times `every`
_SILENT = 0.3  # seconds with no frame, after which a camera holds nobody up


class _Search(NamedTuple):
    shot: int  # a cut since then makes it worthless
    seen: Seen
    found: Future[Rows]


class Schedule:
    def __init__(
        self, sources: Sequence[str], every: float, exclusive: bool, result: MakeResult
    ) -> None:
        # Each source has ids of its own, so they do not depend on which source ran first.
        ids = (itertools.count(n, len(sources)) for n in range(1, len(sources) + 1))
        self._followers = {name: Follower(every, exclusive, next(ids)) for name in sources}
        self._result = result
        self._skipped = {name: deque[Skipped]() for name in sources}
        self._searcher = ThreadPoolExecutor(1, "jnn-search")
        self._searches: dict[Follower, _Search] = {}
        self._waiting: dict[Follower, tuple[float, float]] = {}  # since when, and last heard when
        self._dropped = False  # since the last live search began
        self.slowing = 1.0  # how much less often cameras are searched than was asked

    def close(self) -> None:
        self._searcher.shutdown()

    def process(self, items: Sequence[Item], eyes: Eyes) -> Iterator[Event]:
        """In rounds of one frame from each source, which share the verifier's batches."""
        round_: dict[str, Shot] = {}
        for item in items:
            if item.source in round_:
                yield from self._round(list(round_.values()), eyes)
                round_.clear()
            if isinstance(item, Shot):
                round_[item.source] = item
            elif isinstance(item, Skipped):
                self._skipped[item.source].append(item)
                if (
                    len(self._skipped[item.source]) > MOST_HELD
                ):  # bounds memory at a very wide stride
                    self._followers[item.source].settle()
                    yield from self._settled(item.source, everything=True)
            else:
                yield from self._end(item)
        yield from self._round(list(round_.values()), eyes)

    def _end(self, ended: Ended) -> Iterator[Event]:
        self._followers[ended.source].end_shot()
        yield from self._settled(ended.source, everything=True)
        del self._followers[ended.source]
        yield ended

    def _round(self, shots: list[Shot], eyes: Eyes) -> Iterator[Event]:
        followers = [self._followers[shot.source] for shot in shots]
        steps = [each.advance(shot, eyes) for each, shot in zip(followers, shots, strict=True)]
        busy = [(seen, tracks) for seen, tracks in steps if tracks]
        frames = [seen.shot.image for seen, _ in busy]
        wanted = [expected(tracks, seen.now) for seen, tracks in busy]
        found = iter(eyes.revisit(frames, wanted) if busy else ())
        for follower, (seen, tracks) in zip(followers, steps, strict=True):
            follower.observe(seen, tracks, next(found) if tracks else no_rows())
            if seen.shot.live:
                self._take_turns(follower, seen)
            elif follower.is_due(seen.shot.time):
                follower.search_now()
            yield from self._settled(seen.shot.source, everything=seen.shot.live)

    def _take_turns(self, follower: Follower, seen: Seen) -> None:
        """At most one search runs. Its camera takes the outcome with its next frame."""
        now = seen.shot.arrived
        self._dropped |= seen.shot.dropped > 0
        own = self._searches.get(follower)
        if own and own.found.done():
            found = self._searches.pop(follower).found.result()
            if own.shot == follower.shots:
                follower.catch_up(own.seen, found)
        if follower in self._searches or not follower.is_due(seen.shot.time, self.slowing):
            return
        since, _ = self._waiting.get(follower, (now, now))
        self._waiting[follower] = since, now
        ahead = any(
            began < since and heard > now - _SILENT for began, heard in self._waiting.values()
        )
        if ahead or not all(search.found.done() for search in self._searches.values()):
            return
        del self._waiting[follower]
        self.slowing = min(max(self.slowing * (1.5 if self._dropped else 0.8), 1.0), _SLOWEST)
        follower.searched_at, self._dropped = seen.shot.time, False
        running = self._searcher.submit(seen.eyes.search, seen.shot.image)
        self._searches[follower] = _Search(follower.shots, seen, running)

    def _settled(self, source: str, everything: bool) -> Iterator[Event]:
        skipped = self._skipped[source]
        for seen, rows, ids in self._followers[source].take_done():
            while skipped and skipped[0].shot.index < seen.shot.index:
                yield skipped.popleft()
            yield self._result(seen, rows, ids)
        while everything and skipped:
            yield skipped.popleft()
