"""One source, searched now and then and followed in between.

A box is reported only where the verifier has just seen the thing. A file's frames are held until
the next search, so that what that finds can be followed backwards to its first frame.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from jnn_deploy.imaging import poses
from jnn_deploy.imaging import rows as row
from jnn_deploy.imaging.frames import AnyFrame
from jnn_deploy.imaging.rows import Floats, Rows
from jnn_deploy.video import motion
from jnn_deploy.video.shots import Shot
from jnn_deploy.video.tracks import GLIMPSE, Moment, Track, matched

MOST_HELD = 32  # frames
_PATIENCE = 3  # frames in a row in which a lost thing is still looked for
_REMEMBERED = 1.5  # seconds for which it keeps its id
_NEAR, _FAR = 0.6, 1.5  # in its own sizes: how far from where it is expected, and when refound
_SAME_THING = 0.4
_CATCH_UP = 3  # frames between a live search's own and the present


class Eyes(Protocol):
    """A model with its queries. Rows carry each query's class id, and reach down to a glimpse."""

    @property
    def thresholds(self) -> Mapping[int, float]:
        """As logits, by class id."""

    def search(self, frame: AnyFrame) -> Rows: ...

    def revisit(self, frames: Sequence[AnyFrame], expected: Sequence[Rows]) -> list[Rows]: ...


@dataclass(eq=False)
class Seen:
    """A frame, with what is known of it so far."""

    shot: Shot
    now: Moment
    eyes: Eyes
    searched: bool = False
    found: dict[Track, Floats] = field(default_factory=dict)


class Follower:
    def __init__(self, every: float, exclusive: bool, ids: Iterator[int]) -> None:
        self.every, self._exclusive, self._ids = every, exclusive, ids
        self._tracks: list[Track] = []
        self._held: deque[Seen] = deque(maxlen=MOST_HELD)  # since the last search, within a shot
        self._done: list[Seen] = []
        self._glance: motion.Glance | None = None
        self._last: Seen | None = None
        self.searched_at = -math.inf  # in source time; minus infinity asks for a search at once
        self.shots = 0
        self._length = 0  # of this shot, in frames

    def advance(self, shot: Shot, eyes: Eyes) -> tuple[Seen, list[Track]]:
        """The next frame, and the tracks to look for in it. `observe` must follow."""
        glance, last = motion.glance(shot.image), self._last
        camera, cut = np.zeros(2, np.float32), True
        if self._glance and last and not shot.resumed:
            shift, cut = motion.motion(self._glance, glance)
            camera = last.now.camera + shift
        if cut:
            self.end_shot()
        if cut or not last or eyes.thresholds.keys() - last.eyes.thresholds.keys():
            self.searched_at = -math.inf
        self._glance, self._last = glance, Seen(shot, Moment(shot.time, camera), eyes)
        self._tracks = [
            track
            for track in self._tracks
            if track.query in eyes.thresholds
            and (not track.misses or shot.time - track.seen.time < _REMEMBERED)
        ]
        return self._last, [track for track in self._tracks if track.misses < _PATIENCE]

    def observe(self, seen: Seen, looked_for: list[Track], found: Rows) -> None:
        were_sure = [track for track in looked_for if not track.misses and track.confirmed]
        self._update(seen, looked_for, found)
        self._tracks = [track for track in self._tracks if track.confirmed or track.misses < 2]
        blind = self._glance and self._glance.grey is None  # then this is the only sign of a cut
        if blind and were_sure and all(track.misses for track in were_sure):
            self.searched_at = -math.inf
        if len(self._held) == MOST_HELD and not seen.shot.live:
            self._done.append(self._held[0])
        self._held.append(seen)
        self._length += 1
        if seen.shot.live:
            self._done.append(seen)

    def is_due(self, time: float, slowing: float = 1.0) -> bool:
        return time >= self.searched_at + self.every * slowing - 1e-6

    def search_now(self) -> None:
        """A file's newest frame. All before it are then settled."""
        *earlier, seen = self._held
        self.searched_at, seen.searched = seen.shot.time, True
        fresh = self._adopt(seen, self._new_things(seen, seen.eyes.search(seen.shot.image)))
        self._follow_back(fresh, earlier)
        self._done += earlier
        self._held.clear()
        self._held.append(seen)

    def catch_up(self, searched: Seen, found: Rows) -> None:
        """Bring what a live search found, some frames ago, to the newest frame."""
        later = [seen for seen in self._held if seen.shot.time > searched.shot.time]
        eyes, newest = self._held[-1].eyes, self._held[-1]
        found = found[[int(query) in eyes.thresholds for query in found[:, row.QUERY]]]
        scouts = [
            Track.begin(each, searched.now, eyes.thresholds[int(each[row.QUERY])])
            for each in self._new_things(replace(searched, eyes=eyes), found)
        ]
        for seen in later[:: -max(1, math.ceil(len(later) / _CATCH_UP))][::-1]:
            if scouts:
                (rows,) = eyes.revisit([seen.shot.image], [expected(scouts, seen.now)])
                self._update(replace(seen, found={}), scouts, rows)
                scouts = [scout for scout in scouts if not scout.misses]
        newest.searched = True
        arrived = np.reshape([scout.last for scout in scouts], (-1, row.WIDTH)).astype(np.float32)
        for track in self._adopt(newest, self._new_things(newest, arrived)):
            track.confirmed |= bool(later)

    def settle(self) -> None:
        """Give up following backwards into the frames that are held."""
        self._done += [seen for seen in self._held if not seen.shot.live]
        self._held.clear()

    def end_shot(self) -> None:
        """At a cut or the end. A file's last frames may hold a thing that no search has met."""
        held = self._held
        if held and not held[-1].shot.live:
            if len(held) > 2:
                self.search_now()
            if self._length == 1:  # a lone frame has no second chance
                for track in held[-1].found:
                    track.confirmed = True
        self.settle()
        self._tracks, self.shots, self._length = [], self.shots + 1, 0

    def take_done(self) -> Iterator[tuple[Seen, Rows, list[int]]]:
        """Each frame that is settled, with its rows and their tracks' ids, best first."""
        done, self._done = self._done, []
        for seen in done:
            tracks = sorted(seen.found, key=lambda track: -seen.found[track][row.LOGIT])
            kept: list[Track] = []
            for track in (track for track in tracks if track.confirmed):
                if not any(self._is_one_thing(seen.found[track], seen.found[k]) for k in kept):
                    track.id = track.id or next(self._ids)
                    kept.append(track)
            rows = np.reshape([seen.found[track] for track in kept], (-1, row.WIDTH))
            yield seen, rows.astype(np.float32), [track.id for track in kept]

    def _is_one_thing(self, a: Floats, b: Floats) -> bool:
        rivals = self._exclusive or a[row.QUERY] == b[row.QUERY]
        near = abs(a[row.POSE][0] - b[row.POSE][0]) < a[row.POSE][2:4].max()
        return bool(rivals and near and poses.overlap(a[row.POSE], b[row.POSE]) > _SAME_THING)

    def _update(self, seen: Seen, tracks: list[Track], found: Rows) -> None:
        least = [seen.eyes.thresholds.get(int(q), math.inf) + GLIMPSE for q in found[:, row.QUERY]]
        found = found[found[:, row.LOGIT] > least]
        pairs = matched(tracks, seen.now, found, _NEAR)
        for track in tracks:
            if track not in pairs:
                track.misses += 1
            elif (reported := track.see(found[pairs[track]], seen.now)) is not None:
                seen.found[track] = reported
            elif track.belief < track.threshold + GLIMPSE / 2:
                track.misses = _PATIENCE  # too doubtful to be worth a crop in every frame

    def _new_things(self, seen: Seen, found: Rows) -> Rows:
        """Those over their threshold that are not being reported already."""
        return found[
            [
                each[row.LOGIT] > seen.eyes.thresholds[int(each[row.QUERY])]
                and not any(
                    each[row.QUERY] == known[row.QUERY] and self._is_one_thing(each, known)
                    for known in seen.found.values()
                )
                for each in found
            ]
        ]

    def _adopt(self, seen: Seen, found: Rows) -> list[Track]:
        """A new track for each, which takes the id of one that was lost nearby."""
        lost = [track for track in self._tracks if track not in seen.found]
        heirs = {place: old for old, place in matched(lost, seen.now, found, _FAR).items()}
        fresh = []
        for place, each in enumerate(found):
            track = Track.begin(each, seen.now, seen.eyes.thresholds[int(each[row.QUERY])])
            if old := heirs.get(place):
                vars(old).update(vars(track), id=old.id, confirmed=old.confirmed or track.confirmed)
            else:
                self._tracks.append(track)
            fresh.append(old or track)
            seen.found[fresh[-1]] = each
        return fresh

    def _follow_back(self, fresh: list[Track], earlier: list[Seen]) -> None:
        ghosts = {replace(track): track for track in fresh}
        for seen in reversed(earlier):
            ghosts = {
                ghost: track
                for ghost, track in ghosts.items()
                if ghost.misses < _PATIENCE
                and track not in seen.found
                and track.query in seen.eyes.thresholds
            }
            if not ghosts:
                return
            (rows,) = seen.eyes.revisit([seen.shot.image], [expected(list(ghosts), seen.now)])
            self._update(past := replace(seen, found={}), list(ghosts), rows)
            for ghost, reported in past.found.items():
                seen.found[ghosts[ghost]] = reported
                ghosts[ghost].confirmed, ghosts[ghost].velocity = True, ghost.velocity


def expected(tracks: Sequence[Track], now: Moment) -> Rows:
    return np.reshape([track.expected(now) for track in tracks], (-1, row.WIDTH)).astype(np.float32)
