"""What a shot's earlier frames tell about the newest: what is new in it, and what was rejected."""

import numpy as np

from jnn_deploy.methods.rejections import Rejections
from jnn_deploy.search.requests import Areas
from jnn_deploy.tracking.changes import areas_around
from jnn_deploy.tracking.followed_frame import FollowedFrame, as_rows
from jnn_deploy.tracking.novelty import Affine, Novelty, Reduced, novelty, panned

_REJECTED_FOR = 5.0  # seconds, after which a whole search verifies everything again


class History:
    """It begins with a frame on the host that is searched whole."""

    def __init__(self, frame: FollowedFrame) -> None:
        self.newest = frame
        self.rejections = Rejections()  # in the pixels of the frame that was last searched whole
        self._rejecting_since = frame.now.time
        self._newest_grey = self._searched_grey = _reduced(frame)
        self._camera: Affine = np.eye(3)  # from that frame to the newest

    def advance(self, frame: FollowedFrame) -> Areas:
        """Take a newer frame. Gives where it has changed in a way that no motion explains."""
        before = self.newest
        grey = _reduced(frame)
        step = novelty(self._newest_grey, grey, panned(frame.now.camera - before.now.camera))
        self.newest = frame
        self._newest_grey = grey
        self._camera = step.camera @ self._camera

        # An object that is tracked in both frames explains where it was, and where it is.
        tracked = [tracklet for tracklet in frame.found if tracklet in before.found]
        were = step.moved(as_rows([before.found[tracklet] for tracklet in tracked]))
        are = as_rows([frame.found[tracklet] for tracklet in tracked])
        unexplained = step.changed_outside(np.concatenate([were, are]))
        return areas_around(unexplained, frame.thumbnails.size, frame.region)

    def unsearched(self) -> Novelty:
        """What is new since the last whole search, however slowly it came."""
        return novelty(self._searched_grey, self._newest_grey, self._camera)

    def begin_whole_search(self, unsearched: Novelty) -> None:
        """Of the newest frame. The `rejections` that still hold are moved there."""
        if self.newest.now.time < self._rejecting_since + _REJECTED_FOR:
            moved = unsearched.moved(self.rejections.rows)
            self.rejections = Rejections(moved[unsearched.was_seen(moved)], unsearched.was_seen)
        else:
            self.rejections = Rejections()
            self._rejecting_since = self.newest.now.time
        self._searched_grey = self._newest_grey
        self._camera = np.eye(3)


def _reduced(frame: FollowedFrame) -> Reduced:
    assert frame.thumbnails.picture is not None
    return Reduced.of(frame.thumbnails.picture)
