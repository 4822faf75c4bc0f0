"""Looks for tracklets in a frame that is not searched: by their pixels, or with the verifier.

A box is reported only where a model has just seen the object, or where the pixels that it saw are.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jnn_deploy.geometry import poses
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.tracking import patches
from jnn_deploy.tracking.followed_frame import FollowedFrame
from jnn_deploy.tracking.tracklet import GLIMPSE, Moment, Tracklet, matched, shifted

# In an object's own sizes:
_NEAR = 0.25  # how far its pixels are looked for at first
_WIDE = 2.0  # and then
_SAME_PLACE = 0.6  # how far from them the verifier may put it

# Correlations with a tracklet's patch:
_UNTOUCHED = 0.97
_STEADY = 0.9
_GUIDE = 0.7  # a good guess for the verifier
_KEPT = 0.5  # still the object
_TRACE = 0.4  # the least at which a mere glimpse by the verifier is believed

_UNTOUCHED_SECONDS = 2.0  # for which the verifier is spared an untouched object
_STEADY_FRAMES = 6  # and a steady one
_DOUBTFUL_FRAMES = 3  # or a steady one whose score is near its threshold
_UNMOVED = 0.5  # the overlap with its last box, above which it has not jumped
_IN_VIEW = 0.3  # the least of a box that must be inside the frame

ExpectedRows = dict[Tracklet, Floats]


class FollowingStep(NamedTuple):
    """Tracklets to look for in a frame."""

    frame: FollowedFrame
    tracklets: Sequence[Tracklet]
    before: FollowedFrame | None = None  # the frame that they come from


def follow(steps: Sequence[FollowingStep]) -> None:
    """The frames share the verifier's batches."""
    doubts = [(step, _follow_by_pixels(step)) for step in steps]
    doubts = [(step, places) for step, places in doubts if places]
    if not doubts:
        return
    search = doubts[0][0].frame.search
    least_scores = {
        query: float(row.sigmoid(np.array(threshold + GLIMPSE, np.float32)))
        for query, threshold in search.thresholds.items()
    }
    images = [step.frame.timed.image for step, _ in doubts]
    expected = [np.stack(list(places.values())) for _, places in doubts]
    answers = search.follow(images, expected, least_scores)
    for (step, places), found in zip(doubts, answers, strict=True):
        pairs = matched(places, found, _SAME_PLACE)
        for tracklet in places:
            _take_verdict(step, tracklet, found[pairs[tracklet]] if tracklet in pairs else None)


def follow_back(
    fresh: Sequence[Tracklet], earlier: Sequence[FollowedFrame], searched: FollowedFrame
) -> None:
    """Add objects that a search has just found to the frames before it."""
    originals = {replace(tracklet): tracklet for tracklet in fresh}  # by their backward copies
    later = searched
    for frame in reversed(earlier):
        copies = [copy for copy in originals if not copy.ended and copy.query in frame.search.conf]
        trial = replace(frame, found={})
        follow([FollowingStep(trial, copies, later)])
        for copy, reported in trial.found.items():
            has_box_already = not frame.is_new(reported[None])[0]
            is_absent = not frame.has_verifier(copy) and shows_background(
                frame, copy, reported, without=earlier[0]
            )
            if has_box_already or is_absent:
                copy.end()
                continue
            original = originals[copy]
            frame.found[original] = reported
            original.believed = True
            if original.sightings == 1:
                original.velocity = copy.velocity
                original.sightings = 2
        later = frame


def shows_background(
    frame: FollowedFrame, tracklet: Tracklet, found: Floats, without: FollowedFrame
) -> bool:
    """True if that box looks more as it does in a frame `without` the object than as the object.

    A correlation cannot tell: it is high for the ground that fills much of a patch, and for any
    edge that runs the same way.
    """
    if tracklet.verified_patch is None:
        return False
    pixels = frame.patch_at(found)
    background = without.patch_at(shifted(found, without.now.camera - frame.now.camera))
    if pixels is None or background is None:
        return False
    from_object = patches.difference(pixels, tracklet.verified_patch)
    return patches.difference(pixels, background) < from_object / 2


def _take_verdict(step: FollowingStep, tracklet: Tracklet, found: Floats | None) -> None:
    frame = step.frame
    if found is None:
        tracklet.misses += 1
    elif found[row.LOGIT] > tracklet.threshold:
        frame.report(tracklet, found)
        frame.verify(tracklet)
    elif tracklet.correlation > _TRACE and not _jumps_to_background(step, tracklet, found):
        frame.report(tracklet, found)  # its patch is kept: this may be the ground that it has left
    else:
        tracklet.misses += 1


def _follow_by_pixels(step: FollowingStep) -> ExpectedRows:
    """Settle those that need no verifier. For the others, give where it should look."""
    frame = step.frame
    expected = {tracklet: tracklet.expected(frame.now) for tracklet in step.tracklets}
    for_verifier = {}
    for tracklet, place in expected.items():
        correlation = 0.0
        if frame.thumbnails.picture is not None and tracklet.patch is not None:
            place, correlation = _locate(step, tracklet, expected)
            tracklet.correlation = correlation
        if not frame.has_verifier(tracklet):
            _carry(frame, tracklet, place, correlation)
        elif _is_steady(tracklet, correlation, frame.now):
            tracklet.unverified += 1
            frame.report(tracklet, place)
        else:
            for_verifier[tracklet] = place
    return for_verifier


def _locate(
    step: FollowingStep, tracklet: Tracklet, expected: ExpectedRows
) -> tuple[Floats, float]:
    """Near where it is expected, or else further off. Gives the correlation there too."""
    picture = step.frame.thumbnails.picture
    assert picture is not None
    assert tracklet.patch is not None
    place = expected[tracklet]
    near = patches.find(tracklet.patch, picture, place[row.BOX], _NEAR)
    if near.correlation < _GUIDE and not tracklet.misses and tracklet.believed:
        wide = patches.find(tracklet.patch, picture, place[row.BOX], _WIDE)
        there = shifted(place, wide.shift)
        is_better = wide.correlation > max(_GUIDE, near.correlation + 0.15)
        if is_better and _could_have_jumped(step, tracklet, there, expected):
            return there, min(wide.correlation, _GUIDE)
    if near.correlation > _KEPT:
        return shifted(place, near.shift), near.correlation
    return place, near.correlation


def _could_have_jumped(
    step: FollowingStep, tracklet: Tracklet, there: Floats, expected: ExpectedRows
) -> bool:
    """Not onto another object of its query, nor onto something that was there all along."""
    for other, place in expected.items():
        is_rival = other is not tracklet and other.query == tracklet.query
        if is_rival and poses.overlap(there[row.POSE], place[row.POSE]) > 0.3:
            return False
    return not _jumps_to_background(step, tracklet, there)


def _jumps_to_background(step: FollowingStep, tracklet: Tracklet, there: Floats) -> bool:
    """A place that an object has just moved to must have changed since the frame before."""
    last = shifted(tracklet.last, step.frame.now.camera - tracklet.seen.camera)
    if step.before is None or poses.overlap(there[row.POSE], last[row.POSE]) > _UNMOVED:
        return False
    return shows_background(step.frame, tracklet, there, step.before)


def _is_steady(tracklet: Tracklet, correlation: float, now: Moment) -> bool:
    needs_second_sighting = not tracklet.believed and tracklet.sightings == 1
    if tracklet.misses or needs_second_sighting:
        return False
    if correlation > _UNTOUCHED:
        return abs(now.time - tracklet.verified_at) < _UNTOUCHED_SECONDS
    spared = _STEADY_FRAMES if tracklet.sure else _DOUBTFUL_FRAMES
    return correlation > _STEADY and tracklet.unverified < spared


def _carry(frame: FollowedFrame, tracklet: Tracklet, place: Floats, correlation: float) -> None:
    """For a model with no verifier, what was found is the example until the next search."""
    box = place[row.BOX]
    inside = box.clip(0, np.tile(frame.thumbnails.size, 2))
    in_view = np.prod(inside[2:] - inside[:2]) > _IN_VIEW * np.prod(box[2:] - box[:2])
    picture = frame.thumbnails.picture
    if correlation < _KEPT or not in_view or picture is None or tracklet.patch is None:
        tracklet.misses += 1
        return
    frame.report(tracklet, place)
    if correlation < _UNTOUCHED:
        tracklet.patch = (tracklet.patch + patches.sample(picture, box)) / 2
