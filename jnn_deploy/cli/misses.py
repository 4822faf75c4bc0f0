"""At the end of a run: the queries that found nothing, and how near each came."""

from typing import NamedTuple

from jnn_deploy.cli.common import say
from jnn_deploy.detections import Candidate
from jnn_deploy.outputs.sinks import Sink, where_found
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.result import Result

_MOST_TOLD = 5  # queries that get a line each


class _Miss(NamedTuple):
    candidate: Candidate
    where: str


class Misses(Sink):
    def __init__(self, search: BoundSearch, has_results: bool = False) -> None:
        self._search = search
        self._unfound = {name: class_id for class_id, name in search.names.items()}
        self._nearest: dict[str, _Miss] = {}
        self._has_results = has_results

    def write(self, result: Result) -> None:
        self._has_results = True
        for name in result.detections.names:
            self._unfound.pop(name, None)
        for name, candidate in result.detections.nearest.items():
            if candidate.confidence > self._best_score(name):
                self._nearest[name] = _Miss(candidate, where_found(result))

    def tell(self) -> None:
        """The nearest first."""
        if not self._has_results:
            return
        names = sorted(self._unfound, key=self._best_score, reverse=True)
        for name in names[:_MOST_TOLD]:
            say(f"Nothing was found for {name}: {self._how_near(name)}.")
        if len(names) > _MOST_TOLD:
            say(f"Nor for {len(names) - _MOST_TOLD} more, whose candidates scored no higher.")

    def _best_score(self, name: str) -> float:
        return self._nearest[name].candidate.confidence if name in self._nearest else 0.0

    def _how_near(self, name: str) -> str:
        class_id = self._unfound[name]
        threshold = f"the threshold (--conf) is {self._search.reported_conf[class_id]:g}"
        if name not in self._nearest:
            return f"no candidate scored over {self._search.floors[class_id]:g}, and {threshold}"
        candidate, where = self._nearest[name]
        box = " ".join(f"{x:.0f}" for x in candidate.xyxy)
        score = f"{candidate.confidence:.3f}"
        return f"its best candidate scored {score}, in {where} at {box}, and {threshold}"
