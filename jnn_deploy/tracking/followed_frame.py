"""A frame, with the boxes that searching and following have given it so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.geometry import poses
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.geometry.suppression import is_part
from jnn_deploy.imaging.views import Rect, region_of
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.sources.timed import TimedFrame
from jnn_deploy.tracking import patches
from jnn_deploy.tracking.motion import Motion, Thumbnails
from jnn_deploy.tracking.tracklet import GLIMPSE, Moment, Tracklet, shifted

_SAME_OBJECT = 0.4  # the overlap at which two boxes are of one object
_AT_EDGE = 0.015  # of the region's side: a box that ends this near its edge was cut by it
_MOST_GROWTH = 1.5  # in a cut box's longer sides: how much more of its object may come into view
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)


@dataclass(eq=False)
class FollowedFrame:
    timed: TimedFrame
    now: Moment
    search: BoundSearch
    thumbnails: Thumbnails
    motion: Motion = field(default_factory=Motion.none)  # since the frame before
    gap: float = 0.0  # seconds since that frame, and so probably until the next
    searched: bool = False  # all of it
    examined: bool = False  # it was checked, and a search of it was begun if one was needed
    awaits_search: bool = False  # a camera's first search for some query is still running
    found: dict[Tracklet, Floats] = field(default_factory=dict)
    best: Rows = field(default_factory=row.no_rows)  # each query's best candidate in a search
    overflowed: bool = False  # that search had no room for some objects

    @property
    def region(self) -> Rect:
        return region_of(self.search.options.roi, *self.thumbnails.size)

    def has_verifier(self, tracklet: Tracklet) -> bool:
        return tracklet.query in self.search.verifiable

    def patch_at(self, found: Floats) -> Floats | None:
        """The grey pixels under a row's whole box. None for a frame on a GPU."""
        picture = self.thumbnails.picture
        if picture is None:
            return None
        return patches.sample(picture, shifted(found, np.zeros(2, np.float32))[row.BOX])

    def verify(self, tracklet: Tracklet) -> None:
        """A model has just seen it in this frame."""
        tracklet.unverified = 0
        tracklet.verified_at = self.now.time
        edges = np.array(self.region, np.float32)
        beyond_edges = (tracklet.last[row.BOX] - edges) * _OUTWARDS
        tracklet.cut = beyond_edges > -_AT_EDGE * np.tile(edges[2:] - edges[:2], 2)
        tracklet.patch = tracklet.verified_patch = self.patch_at(tracklet.last)

    def report(self, tracklet: Tracklet, found: Floats) -> None:
        """It was seen there, by a model or by its pixels."""
        reported = tracklet.see(found, self.now)
        if reported is None:
            if tracklet.belief < tracklet.threshold + GLIMPSE / 2:
                tracklet.end()  # too doubtful to be worth a crop in every frame
            return
        box = reported[row.BOX]
        if not self.has_verifier(tracklet):
            # An object that is coming into view still reaches the edge that cut it.
            box += _MOST_GROWTH * (box[2:] - box[:2]).max() * tracklet.cut * _OUTWARDS
        left, top, right, bottom = self.region
        box[:] = box.clip((left, top, left, top), (right, bottom, right, bottom))
        if not self.has_verifier(tracklet):
            reported[row.POSE] = poses.from_boxes(box)
        self.found[tracklet] = reported

    def is_new(self, rows: Rows) -> NDArray[np.bool_]:
        """Which of the rows are of objects that have no box here yet."""
        known = as_rows(list(self.found.values()))
        return np.count_nonzero(same_object(rows, known), axis=1) == 0

    def final(self) -> tuple[Rows, list[Tracklet]]:
        """The rows to report, best first and one for each object, with their tracklets."""
        tracklets = [tracklet for tracklet in self.found if tracklet.believed]
        tracklets.sort(key=lambda tracklet: -self.found[tracklet][row.LOGIT])
        rows = as_rows([self.found[tracklet] for tracklet in tracklets])
        better_twins = np.tril(same_object(rows, rows, self.search.exclusive_classes), -1)
        kept = np.ones(len(rows), bool)
        for number in np.flatnonzero(better_twins.any(1)):
            kept[number] = not (better_twins[number] & kept).any()
        return rows[kept], [tracklets[number] for number in np.flatnonzero(kept)]


def as_rows(each: list[Floats]) -> Rows:
    return np.reshape(each, (-1, row.WIDTH)).astype(np.float32)


def same_object(rows: Rows, others: Rows, exclusive: Sequence[int] = ()) -> NDArray[np.bool_]:
    """[rows, others]. Two queries may each box one object, unless both are `exclusive`."""
    queries = rows[:, None, row.QUERY]
    other_queries = others[:, row.QUERY]
    both_exclusive = np.isin(queries, exclusive) & np.isin(other_queries, exclusive)
    pair = rows[:, None, row.POSE], others[:, row.POSE]
    rivals = (queries == other_queries) | (both_exclusive & ~is_part(*pair))
    return rivals & (poses.overlap(*pair) > _SAME_OBJECT)
