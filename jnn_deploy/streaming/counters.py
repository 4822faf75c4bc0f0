"""How a stream is doing."""

import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from jnn_deploy.search.result import Result

_RECENT = 256  # results


@dataclass(frozen=True)
class Counters:
    frames: int
    fps: float  # this and the latencies are over the last 256 results
    latency: float  # the median, in seconds from a frame's arrival to its result
    worst_latency: float
    dropped: dict[str, int]  # by source
    reconnections: dict[str, int]
    searches: dict[str, int] = field(default_factory=dict)  # frames that were searched whole
    slowing: float = 1.0  # cameras are searched this many times less often than was asked
    behind: tuple[str, ...] = ()  # the live sources that the machine does not keep up with

    def __str__(self) -> str:
        parts = [f"{self.fps:.1f} fps", f"latency {1000 * self.latency:.0f} ms"]
        if self.dropped:
            parts.append(f"{sum(self.dropped.values())} dropped")
        if self.reconnections:
            parts.append(f"{sum(self.reconnections.values())} reconnections")
        if self.slowing > 1.05:
            parts.append(f"searching {self.slowing:.1f}x less often")
        return ", ".join(parts)


class Meter:
    """Counts results as the consumer takes them."""

    def __init__(self) -> None:
        self._frames = 0
        self._reconnections = Counter[str]()
        self._searches = Counter[str]()
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT)  # when, and how late

    def count(self, result: Result) -> None:
        now = time.monotonic()
        self._frames += 1
        self._recent.append((now, now - result.timed.arrived))
        self._searches[result.source] += result.searched
        if result.timed.resumed and result.live:
            self._reconnections[result.source] += 1

    def read(self, dropped: Mapping[str, int], slowing: float, behind: Sequence[str]) -> Counters:
        times, latencies = np.array(list(self._recent) or [(0.0, 0.0)]).T
        return Counters(
            frames=self._frames,
            fps=(len(times) - 1) / max(times[-1] - times[0], 1e-9),
            latency=float(np.median(latencies)),
            worst_latency=float(latencies.max()),
            dropped=dict(dropped),
            reconnections=dict(self._reconnections),
            searches=dict(self._searches),
            slowing=slowing,
            behind=tuple(behind),
        )
