"""One thing and one line or zone: which side it is on, with no flicker at the border."""

from jnn_deploy.events.places import Place, Point, between

_SETTLED = 1.0  # seconds just past the border, after which a thing has crossed all the same
_HALVINGS = 12


class Border:
    """A change of side counts once the thing is a margin past the border, or has stayed past it."""

    def __init__(self, place: Place, time: float, point: Point) -> None:
        self.place, self._time, self._point = place, time, point
        self._distance = place.distance(point)
        self.positive = self._distance > 0  # the side that it counts as being on
        self.since = time
        self._firm = False  # it has been a margin inside that side
        self._passes, self._passed_at = 0, time  # through the place itself, towards the positive

    def move(self, time: float, point: Point, margin: float) -> bool:
        """Whether it has now gone through, to the side `positive`, at the time `since`."""
        distance = self.place.distance(point)
        self._firm |= (self._distance > 0) == self.positive and abs(self._distance) > margin
        if (distance > 0) != (self._distance > 0):
            share = self._share_at_border(point)
            if self.place.spans(between(self._point, point, share)):
                self._passes += 1 if distance > 0 else -1
                self._passed_at = self._time + share * (time - self._time)
        self._time, self._point, self._distance = time, point, distance
        clear = abs(distance) > margin
        stayed = self._firm and self._passes != 0 and time - self._passed_at >= _SETTLED
        return self._settle() if clear or stayed else False

    def was_positive_at(self, time: float) -> bool:
        """False while it may turn out to have left that side before then."""
        return self._distance > 0 or self._passed_at >= time

    def finish(self) -> bool:
        """As `move`, for a thing that was last seen just past the border."""
        return self._firm and self._settle()

    def _settle(self) -> bool:
        passes, self._passes = self._passes, 0
        if (self._distance > 0) != self.positive:
            self.positive, self._firm = self._distance > 0, False
            if passes == (1 if self.positive else -1):
                self.since = self._passed_at
                return True
        return False

    def _share_at_border(self, point: Point) -> float:
        low, high = 0.0, 1.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            same = (self.place.distance(between(self._point, point, middle)) > 0) == (
                self._distance > 0
            )
            low, high = (middle, high) if same else (low, middle)
        return (low + high) / 2
