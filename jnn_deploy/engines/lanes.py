"""Threads that each search a frame of their own, on one core.

Whole frames side by side scale with the cores, which the steps of one frame do not.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

_local = threading.local()


def frame_lanes(count: int) -> ThreadPoolExecutor:
    """Its threads start when they are first needed."""
    return ThreadPoolExecutor(count, "jnn-lane", initializer=_keep_to_one_core)


def has_one_core() -> bool:
    """Whether the calling thread is such a lane."""
    return getattr(_local, "has_one_core", False)


def _keep_to_one_core() -> None:
    _local.has_one_core = True
