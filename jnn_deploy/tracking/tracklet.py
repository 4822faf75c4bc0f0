"""A detection that is being followed from frame to frame, for as long as that works."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.geometry import poses
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.tracking.association import distances, nearest_pairs

MOST_MISSES = 3  # frames in a row, after which it is no longer looked for
GLIMPSE = -2.5  # how far under its threshold, as a logit, an object still counts as seen
_SURE = 1.5  # how far over it an object needs no second sighting
_MEMORY = 0.7  # the share of its belief that it keeps from one frame to the next
_CAP = 4.0  # over the threshold: a once perfect match must not stay believed for long
_FURTHEST_AHEAD = 0.5  # seconds for which its velocity is trusted


class Moment(NamedTuple):
    time: float
    camera: Floats  # how far the picture has shifted since the last cut


@dataclass(eq=False)
class Tracklet:
    """It has no id: the tracker joins tracklets into tracks."""

    last: Floats  # the row of its last sighting
    seen: Moment
    threshold: float  # its query's, as a logit
    belief: float  # a running mean of its logits
    believed: bool  # it is no fluke, so its boxes are reported
    verified_at: float  # when a model last saw it
    velocity: Floats = field(default_factory=lambda: np.zeros(2, np.float32))  # less the camera's
    sightings: int = 1
    misses: int = 0  # frames in a row
    unverified: int = 0  # frames since a model saw it
    verified_patch: Floats | None = None  # its grey pixels then
    patch: Floats | None = None  # the same, adapted to the frames since
    correlation: float = 1.0  # of `patch` with the latest frame
    # Whether the frame's edge then cut its left, top, right and bottom.
    cut: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(4, bool))

    @classmethod
    def begin(cls, found: Floats, now: Moment, threshold: float) -> "Tracklet":
        belief = float(found[row.LOGIT])
        return cls(
            last=found,
            seen=now,
            threshold=threshold,
            belief=belief,
            believed=belief > threshold + _SURE,
            verified_at=now.time,
        )

    @property
    def query(self) -> int:
        return int(self.last[row.QUERY])

    @property
    def sure(self) -> bool:
        return self.belief > self.threshold + _SURE

    @property
    def ended(self) -> bool:
        return self.misses >= MOST_MISSES

    def end(self) -> None:
        self.misses = MOST_MISSES

    def expected(self, now: Moment) -> Floats:
        ahead = np.clip(now.time - self.seen.time, -_FURTHEST_AHEAD, _FURTHEST_AHEAD)
        return shifted(self.last, now.camera - self.seen.camera + self.velocity * ahead)

    def see(self, found: Floats, now: Moment) -> Floats | None:
        """The row to report, whose score is the belief. None while that is under the threshold."""
        self._update_velocity(found, now)
        logit = float(found[row.LOGIT])
        earlier = min(self.belief, max(logit, self.threshold + _CAP))
        memory = min(_MEMORY, self.sightings / (self.sightings + 1))
        self.belief = memory * earlier + (1 - memory) * logit
        self.last = found
        self.seen = now
        self.misses = 0
        self.sightings += 1
        if self.belief <= self.threshold:
            return None
        self.believed = True
        return row.with_logit(found, self.belief)

    def _update_velocity(self, found: Floats, now: Moment) -> None:
        seconds = now.time - self.seen.time
        if not seconds:
            return
        own_shift = (found - self.last)[row.POSE][:2] - (now.camera - self.seen.camera)
        share = 1.0 if self.sightings == 1 else 0.5
        velocity = self.velocity + share * (own_shift / seconds - self.velocity)
        self.velocity = velocity.astype(np.float32)


def shifted(found: Floats, shift: Floats) -> Floats:
    """Its box is then the whole one around its pose, not cut by the frame's edge."""
    moved = found.copy()
    moved[row.POSE][:2] += shift
    corners = poses.corners(moved[row.POSE], moved[row.SKEW])
    moved[row.BOX] = *corners.min(0), *corners.max(0)
    return moved


def matched(places: Mapping[Tracklet, Floats], found: Rows, reach: float) -> dict[Tracklet, int]:
    """For each tracklet, the nearest row of its query within `reach` sizes of its place, if any."""
    if not places or not len(found):
        return {}
    tracklets = list(places)
    expected = np.stack(list(places.values()))
    costs = distances(expected[:, None, row.POSE], found[:, row.POSE])
    costs[expected[:, None, row.QUERY] != found[:, row.QUERY]] = np.inf
    return {tracklets[index]: number for index, number in nearest_pairs(costs, reach).items()}
