"""What a search of an index gives."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from jnn_deploy._support.names import encodable
from jnn_deploy.index.pictures import IndexedFrame
from jnn_deploy.index.ranking import Hit, Match
from jnn_deploy.search.bound import BoundSearch
from jnn_deploy.search.result import Result, result_of
from jnn_deploy.sources.timed import TimedFrame


class IndexResults(list[Result]):
    """Best first. `warnings` are about the whole search, and each result has them too."""

    def __init__(
        self,
        search: BoundSearch,
        matches: Sequence[Match],
        nearest: Iterable[Hit],
        warnings: Sequence[str],
    ) -> None:
        self.search = search
        self.warnings = tuple(warnings)
        super().__init__(
            replace(self._result(hit, path), rank=rank, times=times)
            for rank, (hit, path, times) in enumerate(matches, 1)
        )
        # For each query, the frame in which it scored best, even if nothing was found there.
        self.nearest = [self._result(hit, min(hit.content.files)) for hit in nearest]

    def _result(self, hit: Hit, path: str) -> Result:
        timed = TimedFrame(
            source=encodable(path),
            index=hit.info.number,
            time=hit.info.time,
            image=IndexedFrame(hit.frame, hit.content, hit.info),
            duration=hit.info.duration,
            warnings=self.warnings,
        )
        result = result_of(self.search, timed, hit.found)
        return replace(result, below_threshold=hit.below_threshold)
