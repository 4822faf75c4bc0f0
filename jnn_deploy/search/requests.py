"""A frame to be searched, and the one place where a stream's or the server's searches start."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jnn_deploy.geometry import rows as row
from jnn_deploy.imaging.frames import AnyFrame
from jnn_deploy.imaging.views import Rect, region_of
from jnn_deploy.methods.rejections import Rejections
from jnn_deploy.options.search import Search
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.nearest import Found, best_of_each

Areas = list[Rect] | None
WHOLE: Areas = None


class Request(NamedTuple):
    frame: AnyFrame
    search: BoundSearch
    areas: Areas = WHOLE
    rejections: Rejections | None = None  # for a whole search on a CPU

    @property
    def is_whole(self) -> bool:
        return self.areas is WHOLE

    def can_share_batch(self, other: "Request") -> bool:
        return (
            self.frame.shape == other.frame.shape
            and self.areas == other.areas
            and self.search.queries == other.search.queries
            and self.search.options == other.search.options
        )


def start(requests: Sequence[Request]) -> Callable[[], list[Found]]:
    """For requests with the same queries. What this gives waits for their rows.

    Frames that are searched whole with the same options go to the engine together. On a GPU this
    returns at once.
    """
    batches = defaultdict[Search, list[int]](list)  # the numbers of those requests
    for number, request in enumerate(requests):
        if request.is_whole and request.rejections is None:
            batches[request.search.options].append(number)
    handles = []
    for numbers in batches.values():
        numbers.sort(key=lambda number: requests[number].frame.shape)  # so a GPU meets few orders
        frames = [requests[number].frame for number in numbers]
        handles.append(requests[numbers[0]].search.submit(frames))

    def wait() -> list[Found]:
        found: dict[int, Found] = {}
        for numbers, handle in zip(batches.values(), handles, strict=True):
            found.update(zip(numbers, handle.found(), strict=True))
        return [
            found[number] if number in found else _search_alone(request)
            for number, request in enumerate(requests)
        ]

    return wait


def _search_alone(request: Request) -> Found:
    if not request.is_whole:
        return _search_areas(request)
    (found,) = request.search.submit([request.frame], rejections=request.rejections).found()
    return found


def _search_areas(request: Request) -> Found:
    """Less the boxes that an area's own edge has cut."""
    height, width, _ = request.frame.shape
    region = region_of(request.search.options.roi, width, height)
    parts = [row.no_rows()]
    candidates = [row.no_rows()]
    overflowed = False
    for area in request.areas or ():
        (found,) = request.search.submit([request.frame], within=area).found()
        rows = found.rows
        candidates.append(found.best)
        overflowed |= found.overflowed
        inner_edges = np.not_equal(area, region)
        touches = np.abs(rows[:, row.BOX] - area) < 1
        parts.append(rows[~(touches & inner_edges).any(1)])
    best = best_of_each(row.best_first(np.concatenate(candidates)))
    return Found(row.best_first(np.concatenate(parts)), best, overflowed)
