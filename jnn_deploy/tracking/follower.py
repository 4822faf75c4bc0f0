"""Gives each frame of one source its boxes, from searches now and then and following in between.

It never searches by itself. For each frame the scheduler calls, in this order:

1. `look`. If that shows a cut, `closing_search` and then `end_shot`.
2. `advance`, then `following.follow` on the step that it gives, then `hold`.
3. If the `timetable` says so, `take` with a search of this frame, or `catch_up` with an older one.
4. `take_settled`, for the frames whose boxes are final.

A file's frames are held until the next regular search, so that what that finds can be followed
backwards to its first frame. A camera's are settled at once.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jnn_deploy.geometry import poses
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.nearest import Found
from jnn_deploy.sources.timed import TimedFrame
from jnn_deploy.tracking.followed_frame import FollowedFrame, as_rows
from jnn_deploy.tracking.following import FollowingStep, follow, follow_back, shows_background
from jnn_deploy.tracking.motion import Motion, motion, thumbnails
from jnn_deploy.tracking.timetable import MOST_HELD, Plan, Timetable
from jnn_deploy.tracking.tracklet import Moment, Tracklet, matched

_CATCH_UP_STEPS = 3  # frames between a live search's own and the present
# In an object's own sizes:
_DRIFT = 0.7  # how far from a search's box its pixels may have been followed
_TURNED = 0.3  # and from a box that scores under its threshold
_FAR = 1.5  # how far from where it was missed a search may find it again
_FAST = 0.15  # how far it moves in a frame, if it may outrun the following


class Follower:
    def __init__(self, search_every: float) -> None:
        self.timetable = Timetable(search_every)
        self.cuts = 0
        self._tracklets: list[Tracklet] = []
        self._held: deque[FollowedFrame] = deque(maxlen=MOST_HELD)  # since the last search or cut
        self._settled: list[FollowedFrame] = []
        self._last: FollowedFrame | None = None
        self._shot_length = 0  # frames since the last cut
        self._lone_frames = 0  # shots of one frame in a row
        self._unsearched_since: float | None = None  # the time of a cut or a new query

    @property
    def restless(self) -> bool:
        """Every frame is a cut, so nothing can be followed."""
        return self._lone_frames >= 2 and self._shot_length == 1

    def look(self, timed: TimedFrame, search: BoundSearch) -> FollowedFrame:
        """The next frame, with how the camera moved. The first after an outage counts as a cut."""
        small = thumbnails(timed.image)
        if self._last is None or timed.resumed:
            moved = Motion.none(cut=True)
            camera = moved.shift
            gap = 0.0
        else:
            moved = motion(self._last.thumbnails, small)
            camera = self._last.now.camera + moved.shift
            gap = timed.time - self._last.now.time
        return FollowedFrame(timed, Moment(timed.time, camera), search, small, moved, gap)

    def closing_search(self) -> Plan | None:
        """The last frames of a file's shot may hold an object that no search has met."""
        if len(self._held) <= 2 or self._held[-1].timed.live:
            return None
        return self.timetable.plan(self._held[-1], is_last=True)

    def end_shot(self) -> None:
        """At a cut, and at the source's end."""
        is_lone_frame = self._shot_length == 1
        if is_lone_frame and self._held and not self._held[-1].timed.live:
            for tracklet in self._held[-1].found:
                tracklet.believed = True  # it has no second chance
        self.settle()
        self._lone_frames = self._lone_frames + 1 if is_lone_frame else 0
        self._shot_length = 0
        self._tracklets = []
        self.cuts += 1

    def advance(self, frame: FollowedFrame) -> FollowingStep:
        """What to look for in the frame."""
        before, self._last = self._last, frame
        queries = frame.search.queries
        earlier_queries = before.search.queries if before else {}
        has_new_query = any(earlier_queries.get(n) is not query for n, query in queries.items())
        if frame.motion.cut or has_new_query:
            self.timetable.start_afresh()
            self._unsearched_since = frame.now.time
        elif before and before.search.engines != frame.search.engines:
            self.timetable.start_afresh()  # without a slow model, frames can be checked
        self._tracklets = [
            tracklet
            for tracklet in self._tracklets
            if not tracklet.ended and queries.get(tracklet.query) is earlier_queries[tracklet.query]
        ]
        return FollowingStep(frame, list(self._tracklets), before)

    def hold(self, step: FollowingStep) -> None:
        """Once it has been followed."""
        frame = step.frame
        if any(self._has_escaped(tracklet, frame) for tracklet in step.tracklets):
            self.timetable.ask_for_whole_search()
        self._tracklets = [each for each in self._tracklets if each.believed or each.misses < 2]
        if frame.timed.live:
            frame.awaits_search = self._unsearched_since is not None
            self._settled.append(frame)
        elif len(self._held) == MOST_HELD:
            self._settled.append(self._held[0])
        self._held.append(frame)
        self._shot_length += 1

    def take(self, plan: Plan, found: Found | None) -> None:
        """What a plan for the newest frame has found, or None if it needed no search."""
        *earlier, frame = self._held
        if plan.request is not None and found is not None:
            if frame.timed.live:
                earlier = []  # those have been reported
            self._note_search(frame, frame, plan.request.is_whole)
            frame.best = found.best
            frame.overflowed = found.overflowed
            self._renew(frame, found.rows, earlier, _near_misses(frame, found.best))
            fresh = self._adopt(frame, found.rows)
            if frame.timed.live and self.restless:
                for tracklet in fresh:
                    tracklet.believed = True
            follow_back(fresh, earlier, frame)
        if not plan.regular:
            return  # the next regular search may still find objects in the frames that are held
        # The frames before this one are final. It stays, as the start of the next stretch.
        self._held.pop()
        self.settle()
        self._held.append(frame)

    def catch_up(self, searched: FollowedFrame, found: Found, whole: bool) -> None:
        """Bring what a camera's search found, some frames ago, to the newest frame."""
        newest = self._held[-1]
        later = [frame for frame in self._held if frame.now.time > searched.now.time]
        unchanged_queries = [
            number
            for number, query in newest.search.queries.items()
            if searched.search.queries.get(number) is query
        ]
        rows, newest.best = (
            table[np.isin(table[:, row.QUERY], unchanged_queries)]
            for table in (found.rows, found.best)
        )
        arrived = self._followed_through(later, searched, rows)
        self._note_search(newest, searched, whole)
        newest.overflowed = found.overflowed
        self._renew(newest, arrived, [], _near_misses(searched, newest.best))
        for tracklet in self._adopt(newest, arrived):
            tracklet.believed |= bool(later)  # it was seen again on the way

    def settle(self) -> None:
        """Give up following backwards into the frames that are held."""
        self._settled += [frame for frame in self._held if not frame.timed.live]
        self._held.clear()

    def take_settled(self) -> list[FollowedFrame]:
        settled, self._settled = self._settled, []
        return settled

    def _note_search(self, newest: FollowedFrame, searched: FollowedFrame, whole: bool) -> None:
        newest.searched = whole
        if self._unsearched_since is not None and searched.now.time >= self._unsearched_since:
            self._unsearched_since = None
            newest.awaits_search = False

    def _followed_through(
        self, later: Sequence[FollowedFrame], searched: FollowedFrame, found: Rows
    ) -> Rows:
        """Where a search's objects are in the last of the later frames."""
        search = self._held[-1].search
        verifiable = np.isin(found[:, row.QUERY], list(search.verifiable))
        # Without a verifier, objects that are known already need the search's box as well.
        wanted = np.concatenate([found[~verifiable], _new_objects(searched, found[verifiable])])
        tracklets = [_begin(searched, each) for each in wanted]
        reported: dict[Tracklet, Floats] = {}
        stride = max(1, math.ceil(len(later) / _CATCH_UP_STEPS))
        before = searched
        for frame in later[::-stride][::-1]:
            trial = replace(frame, found={}, search=search)
            follow([FollowingStep(trial, tracklets, before)])
            tracklets = [tracklet for tracklet in tracklets if not tracklet.misses]
            reported = {each: x for each, x in trial.found.items() if not trial.has_verifier(each)}
            before = frame
        return as_rows([reported.get(tracklet, tracklet.last) for tracklet in tracklets])

    def _has_escaped(self, tracklet: Tracklet, frame: FollowedFrame) -> bool:
        """A sure object was missed just now, and may only have moved too far to be followed."""
        if tracklet.misses != 1 or not tracklet.sure or not self.timetable.every:
            return False
        if frame.thumbnails.picture is None:
            return True  # on a GPU this is the only sign of a cut, too
        place = tracklet.expected(frame.now)[row.POSE]
        in_view = ((place[:2] > 0) & (place[:2] < frame.thumbnails.size)).all()
        step = np.linalg.norm(tracklet.velocity) * (frame.now.time - tracklet.seen.time)
        fast = tracklet.sightings == 1 or step > _FAST * place[2:4].min()
        return bool(in_view and fast and frame.has_verifier(tracklet))

    def _renew(
        self,
        frame: FollowedFrame,
        found: Rows,
        earlier: Sequence[FollowedFrame],
        near_misses: Mapping[Tracklet, float],
    ) -> None:
        """With no verifier, a search confirms a tracklet or ends it, and shows how it drifted."""
        carried = {each: x for each, x in frame.found.items() if not frame.has_verifier(each)}
        pairs = matched(carried, found, _DRIFT)
        for tracklet, followed in carried.items():
            averaged = (tracklet.belief + near_misses.get(tracklet, -math.inf)) / 2
            if tracklet in pairs:
                searched = found[pairs[tracklet]]
                _spread_drift(tracklet, searched - followed, earlier, frame.now.time)
                frame.found[tracklet] = tracklet.last = searched
                tracklet.belief = float(searched[row.LOGIT])
                frame.verify(tracklet)
            elif averaged > tracklet.threshold:
                frame.found[tracklet] = tracklet.last = row.with_logit(followed, averaged)
                tracklet.belief = averaged
            else:
                del frame.found[tracklet]
                tracklet.end()
                _withdraw_from_background(tracklet, earlier, frame)

    def _adopt(self, frame: FollowedFrame, found: Rows) -> list[Tracklet]:
        """A tracklet for each new object. It takes over from one that was just missed nearby."""
        new = _new_objects(frame, found)
        missed = {
            tracklet: tracklet.expected(frame.now)
            for tracklet in self._tracklets
            if tracklet not in frame.found
        }
        fresh = [_begin(frame, each) for each in new]
        for old, number in matched(missed, new, _FAR).items():
            old.end()
            fresh[number].believed |= old.believed
        frame.found.update(zip(fresh, new, strict=True))
        self._tracklets += fresh
        return fresh


def _near_misses(searched: FollowedFrame, best: Rows) -> dict[Tracklet, float]:
    """The logit that each tracked instance got, which may have turned an unknown side."""
    instances = {
        tracklet: found
        for tracklet, found in searched.found.items()
        if searched.search.queries[tracklet.query].match == "instance"
    }
    pairs = matched(instances, best, _TURNED)
    return {tracklet: float(best[number, row.LOGIT]) for tracklet, number in pairs.items()}


def _new_objects(frame: FollowedFrame, found: Rows) -> Rows:
    """Those over their threshold that have no box in the frame yet."""
    thresholds = frame.search.thresholds
    over = found[:, row.LOGIT] > [thresholds[int(query)] for query in found[:, row.QUERY]]
    return found[over & frame.is_new(found)]


def _begin(frame: FollowedFrame, found: Floats) -> Tracklet:
    tracklet = Tracklet.begin(found, frame.now, frame.search.thresholds[int(found[row.QUERY])])
    if not frame.has_verifier(tracklet):
        tracklet.believed = True  # no second opinion is to be had before the next search
    frame.verify(tracklet)
    return tracklet


def _spread_drift(
    tracklet: Tracklet, drift: Floats, earlier: Sequence[FollowedFrame], now: float
) -> None:
    """Correct its earlier boxes, each by as much as it had drifted by then."""
    for frame in earlier:
        if tracklet not in frame.found:
            continue
        share = (frame.now.time - tracklet.verified_at) / (now - tracklet.verified_at + 1e-9)
        found = frame.found[tracklet].copy()
        box = (found + max(share, 0) * drift)[row.BOX].clip(0, np.tile(frame.thumbnails.size, 2))
        if (box[2:] > box[:2]).all():
            found[row.BOX] = box
            found[row.POSE] = poses.from_boxes(box)
            found[row.SKEW] = 0
            frame.found[tracklet] = found


def _withdraw_from_background(
    tracklet: Tracklet, earlier: Sequence[FollowedFrame], without: FollowedFrame
) -> None:
    """Take its box out of the last frames, in which the object had gone already."""
    for frame in reversed(earlier):
        if tracklet in frame.found:
            if not shows_background(frame, tracklet, frame.found[tracklet], without):
                return
            del frame.found[tracklet]
