"""Fair timing: in turns, after a warm-up, with the GPU waited for."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jnn_deploy._support.progress import Progress, unwatched

Call = Callable[[int], Any]  # takes the call's number; returns only when its work is done
_TURN_SECONDS = 0.25


@dataclass(frozen=True)
class Times:
    """In milliseconds a call."""

    p50: float
    p95: float
    p99: float
    mean: float
    calls: int

    @classmethod
    def of(cls, seconds: list[float]) -> "Times":
        ms = np.multiply(seconds, 1000)
        p50, p95, p99 = np.percentile(ms, (50, 95, 99)).round(4).tolist()
        return cls(p50, p95, p99, round(float(ms.mean()), 4), len(ms))


def take_turns(
    calls: Mapping[str, Call],
    runs: int,
    warmup: int = 3,
    interval: float = 0.0,
    progress: Progress = unwatched,
) -> dict[str, Times]:
    """Each gets `runs` calls in short turns, so that a drifting machine treats all alike.

    A turn starts with an untimed call, while the last contender's threads spin down and the caches
    refill. With an `interval`, calls start that many seconds apart, as a camera's frames do.
    """
    lengths = {}
    for name, call in calls.items():
        for number in range(warmup):
            call(number)
        lengths[name] = _seconds(call, 0)
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    a_turn = max(
        min(runs, 5), min(runs // 4, int(_TURN_SECONDS / max(*lengths.values(), interval, 1e-6)))
    )
    for first in range(0, runs, a_turn):
        for name, call in calls.items():
            began = time.perf_counter()
            call(first)
            for number in range(first, min(runs, first + a_turn)):
                if interval:
                    time.sleep(max(0.0, began + interval - time.perf_counter()))
                began = time.perf_counter()
                seconds[name].append(_seconds(call, number))
        progress(min(runs, first + a_turn), runs)
    return {name: Times.of(each) for name, each in seconds.items()}


def _seconds(call: Call, number: int) -> float:
    start = time.perf_counter()
    call(number)
    return time.perf_counter() - start
