"""A lane is a thread that runs graphs on one core, beside other lanes.

Whole frames or batches of crops side by side scale with the cores, which one small graph does not.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_local = threading.local()


@contextmanager
def as_lane() -> Iterator[None]:
    """Inside this, the calling thread is one."""
    was_lane = is_lane()
    _local.is_lane = True
    try:
        yield
    finally:
        _local.is_lane = was_lane


def is_lane() -> bool:
    return getattr(_local, "is_lane", False)
