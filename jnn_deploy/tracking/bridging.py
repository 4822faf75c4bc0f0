"""Where objects are in the frames that missed them, for a blur that must not let one show."""

from bisect import bisect_left
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.geometry import poses
from jnn_deploy.tracking.association import distances, nearest_pairs

Box = NDArray[np.floating]  # x1, y1, x2, y2, which may reach beyond the frame
LONGEST_GAP = 2.0  # seconds between two sightings of one object
_LINGER = 0.2  # seconds before its first sighting and after its last, in which it is still covered
_REACH = 2.0  # in its own sizes: how far from where it is expected an object may be found
_VELOCITY_SPAN = 0.4  # seconds of sightings, from which its velocity is taken
_DOUBT = 0.25  # a guessed box grows by this share of its distance from the nearest sighting
_SHORT_MOVE = 1.5  # in its own sizes
_NEAR_EDGE = 0.5  # in its own sizes
_GROWTH = np.array([-1, -1, 1, 1])


@dataclass
class _Path:
    """The sightings of one object, the earliest first."""

    times: list[float] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)

    def between_sightings(self, time: float) -> Box:
        later = bisect_left(self.times, time)
        if self.times[later] == time:
            return self.boxes[later]
        start, end = self.times[later - 1 : later + 1]
        before, after = self.boxes[later - 1 : later + 1]
        distance = np.abs(after - before).max()
        if distance <= _SHORT_MOVE * (before[2:] - before[:2]).max():
            return _around_both(before, after)  # it may have moved at any time in between
        share = (time - start) / (end - start)
        doubt = _DOUBT * min(share, 1 - share) * distance
        return before + share * (after - before) + doubt * _GROWTH

    def beyond_sightings(self, time: float) -> Box:
        """If it went on as it did at the nearer end of its path."""
        if time < self.times[0]:
            end = 0
            inner = min(bisect_left(self.times, self.times[0] + _VELOCITY_SPAN), len(self) - 1)
        else:
            end = len(self) - 1
            inner = max(bisect_left(self.times, self.times[-1] - _VELOCITY_SPAN) - 1, 0)
        if inner == end:
            return self.boxes[end]
        moved = _centre(self.boxes[end]) - _centre(self.boxes[inner])
        shift = moved * (time - self.times[end]) / (self.times[end] - self.times[inner])
        return self.boxes[end] + np.tile(shift, 2)

    def seconds_unseen(self, time: float) -> float:
        """Negative between its first and last sightings."""
        return max(self.times[0] - time, time - self.times[-1])

    def __len__(self) -> int:
        return len(self.times)


class Bridge:
    """Give `see` each searched frame of one source. Ask `boxes_at` as late as you can."""

    def __init__(self) -> None:
        self._paths: list[_Path] = []
        self._known_until = 0.0

    def see(self, time: float, boxes: NDArray[np.floating]) -> None:
        """Which query a box has does not matter: rivals may take one object in turns."""
        self._known_until = time
        open_paths = [path for path in self._paths if 0 < path.seconds_unseen(time) <= LONGEST_GAP]
        path_of = {}  # by box
        if open_paths and len(boxes):
            pairs = nearest_pairs(_costs(open_paths, boxes, time), _REACH)
            path_of = {box: open_paths[path] for path, box in pairs.items()}
        for number, box in enumerate(boxes):
            path = path_of.get(number)
            if path is None:
                path = _Path()
                self._paths.append(path)
            path.times.append(time)
            path.boxes.append(box)

    def end(self) -> None:
        """No object will be seen again."""
        self._known_until = np.inf

    def boxes_at(self, time: float, size: tuple[int, int]) -> NDArray[np.floating]:
        """All that must be covered then, in a frame of that size. Times must not go back."""
        self._forget_before(time - LONGEST_GAP)
        boxes = [self._box_at(path, time, size) for path in self._paths]
        return np.reshape([box for box in boxes if box is not None], (-1, 4))

    def _box_at(self, path: _Path, time: float, size: tuple[int, int]) -> Box | None:
        unseen = path.seconds_unseen(time)
        if unseen <= 0:
            return path.between_sightings(time)
        guess = path.beyond_sightings(time)
        has_ended = time > path.times[-1]
        nearest = path.boxes[-1] if has_ended else path.boxes[0]
        may_return = has_ended and self._known_until < path.times[-1] + LONGEST_GAP
        if unseen <= _LINGER:
            return _around_both(guess, nearest)  # it may have stopped, or only just set off
        if unseen <= LONGEST_GAP and (may_return or _is_passing_edge(nearest, guess, size)):
            return guess
        return None

    def _forget_before(self, time: float) -> None:
        self._paths = [path for path in self._paths if path.times[-1] >= time]
        for path in self._paths:
            old = bisect_left(path.times, time - LONGEST_GAP)
            del path.times[:old]
            del path.boxes[:old]


def _costs(paths: list[_Path], boxes: NDArray[np.floating], time: float) -> NDArray[np.floating]:
    """[paths, boxes]. An object may have gone on, or have stopped where it was last seen."""
    found = poses.from_boxes(boxes)
    went_on = poses.from_boxes(np.stack([path.beyond_sightings(time) for path in paths]))
    stopped = poses.from_boxes(np.stack([path.boxes[-1] for path in paths]))
    return np.minimum(distances(went_on[:, None], found), distances(stopped[:, None], found))


def _is_passing_edge(seen: Box, guess: Box, size: tuple[int, int]) -> bool:
    """A detector misses an object that the frame's edge cuts, as it comes in or goes out."""
    near = _NEAR_EDGE * np.tile(seen[2:] - seen[:2], 2)
    gaps = np.concatenate([seen[:2], size - seen[2:]])  # to the left, top, right and bottom edges
    moved_outwards = (guess - seen) * _GROWTH  # pixels
    return bool(((gaps < near) & (moved_outwards > 1)).any())


def _centre(box: Box) -> NDArray[np.floating]:
    return (box[:2] + box[2:]) / 2


def _around_both(one: Box, other: Box) -> Box:
    return np.concatenate([np.minimum(one[:2], other[:2]), np.maximum(one[2:], other[2:])])
