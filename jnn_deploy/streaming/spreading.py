"""Spreads the searches of files' frames over a CPU's cores, with a frame on each."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from jnn_deploy.engines.lanes import as_lane
from jnn_deploy.search import requests
from jnn_deploy.search.nearest import Found
from jnn_deploy.search.requests import Request

_MOST_PIXELS = 16_000_000  # a larger frame has all the cores, as several would take much memory


class Spreader:
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self._pool = ThreadPoolExecutor(lanes, "jnn-lane")  # it starts threads on demand
        self._started: list[Future[Found]] = []  # the last batch

    def start(self, asked: Sequence[Request]) -> Callable[[], list[Found]]:
        """As `requests.start`. A frame that has no company gets all the cores."""
        is_busy = not all(search.done() for search in self._started)
        has_company = len(asked) > 1 or is_busy
        if self.lanes == 1 or not has_company or not all(map(_suits_a_lane, asked)):
            return requests.start(asked)
        started = self._started = [self._pool.submit(_search, request) for request in asked]
        return lambda: [search.result() for search in started]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _suits_a_lane(request: Request) -> bool:
    height, width, _ = request.frame.shape
    is_light = all(engine.frames_at_once > 1 for engine in request.search.engines)
    return is_light and height * width <= _MOST_PIXELS


def _search(request: Request) -> Found:
    with as_lane():
        (found,) = requests.start([request])()
    return found
