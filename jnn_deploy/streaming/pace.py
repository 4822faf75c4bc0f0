"""Tells whether the machine keeps up with a live source."""

from jnn_deploy.sources.timed import TimedFrame

_PERIOD = 4.0  # seconds of the source, over which it is judged
_LEAST_INTERVALS = 4  # or longer, to hold so many frames that are due
_MOST_DROPPED = 0.25  # of its frames
_LEAST_EXAMINED = 0.4  # of those that should have been searched or checked


class Pace:
    """Of one source. The first period is not judged, since models are opened and compiled in it."""

    def __init__(self) -> None:
        self.is_behind = False  # in the last whole period
        self._is_first = True
        self._since: float | None = None
        self._frames = 0
        self._dropped = 0
        self._examined = 0

    def count(self, timed: TimedFrame, examined: bool, interval: float) -> None:
        """A frame should be `examined` every `interval` seconds."""
        if self._since is None or timed.resumed:
            self.is_behind = False
            self._begin(timed.time)
            return
        self._frames += 1 + timed.dropped
        self._dropped += timed.dropped
        self._examined += examined
        seconds = timed.time - self._since
        if seconds < max(_PERIOD, _LEAST_INTERVALS * interval):
            return
        wanted = min(self._frames, seconds / interval) if interval else self._frames
        drops_many = self._dropped > _MOST_DROPPED * self._frames
        is_late = self._examined < _LEAST_EXAMINED * wanted
        self.is_behind = (drops_many or is_late) and not self._is_first
        self._is_first = False
        self._begin(timed.time)

    def _begin(self, time: float) -> None:
        self._since = time
        self._frames = 0
        self._dropped = 0
        self._examined = 0


def falling_behind(source: str) -> str:
    return (
        f"This machine cannot keep up with {source}, so objects that show briefly may be missed. "
        "Use fewer sources or queries, a larger --min-size or a --roi, or do less with each result."
    )
