"""The objects that a camera showed before a restart, until each is seen again or has left."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jnn_deploy.events.event import Event, Observation, TrackedBox
from jnn_deploy.events.journey import DrawnRegion, Journey
from jnn_deploy.events.saved import SavedObject
from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.tracking.association import nearest_pairs
from jnn_deploy.tracking.track import Absence

_SAME_OBJECT_IOU = 0.3
_WAIT = 3.0  # seconds from the first search, after which an object that was not found has left
_OCCLUDED_WAIT = 60.0  # the same, for an object that was occluded


class Awaited:
    def __init__(
        self, first: Observation, saved: Sequence[SavedObject], regions: Mapping[str, DrawnRegion]
    ) -> None:
        self._saved = {Journey.resumed(first, each, regions): each for each in saved}
        self._absences = {
            journey: Absence(_OCCLUDED_WAIT if each.occluded else _WAIT)
            for journey, each in self._saved.items()
        }
        self._has_searched = False
        self._time = first.time

    @property
    def objects(self) -> list[SavedObject]:
        return list(self._saved.values())

    def forget_removed(self, regions: Mapping[str, DrawnRegion]) -> None:
        for journey in self._saved:
            journey.forget_removed(regions)

    def claim(self, boxes: Sequence[TrackedBox]) -> dict[int, Journey]:
        """By track, the journey that each of these new boxes continues, if any."""
        if not (self._saved and boxes):
            return {}
        journeys = list(self._saved)
        before = [journey.box for journey in journeys]
        overlaps = overlap(
            np.array([box.xyxy for box in before], np.float32),
            np.array([box.xyxy for box in boxes], np.float32),
        )
        same_query = [[old.query == new.query for new in boxes] for old in before]
        pairs = nearest_pairs(1 - overlaps * same_query, limit=1 - _SAME_OBJECT_IOU)
        for row in pairs:
            del self._saved[journeys[row]]
        return {boxes[column].track: journeys[row] for row, column in pairs.items()}

    def miss(self, now: Observation) -> Iterator[Event]:
        """The last events of those that have been waited for long enough."""
        step = 0.0 if now.resumed else now.time - self._time
        self._time = now.time
        self._has_searched |= now.searched
        if not self._has_searched:
            return
        for journey in list(self._saved):
            journey.miss(now)
            if self._absences[journey].extend(step):
                del self._saved[journey]
                yield from journey.end(now)
