"""The frames that are likeliest to hold one query, from the segments' rough scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jnn_deploy.index.catalogue import Catalogue
from jnn_deploy.index.packing import Packer
from jnn_deploy.index.segments import Region, Segment, rankings_for, top_ranked
from jnn_deploy.methods.regions.stored import Scorer

FIRST_DEPTH = 1024  # regions, by each of a probe's two rankings
_SCAN_AHEAD = 4  # times the depth that is needed, so that one scan serves three rounds
_FRAMES_AT_ONCE = 512  # whose regions are held in memory


class Likely(NamedTuple):
    frame: int
    content: int
    logit: float  # the exact one, of the best of its regions that were scored


class Round(NamedTuple):
    """Frames, best first."""

    frames: list[Likely]
    deep: list[Likely]  # by only the regions in the latter half of a rough ranking


class Shortlist:
    def __init__(
        self,
        catalogue: Catalogue,
        segments: Sequence[Segment],
        packer: Packer,
        scorer: Scorer,
        query: int,
    ) -> None:
        self._catalogue = catalogue
        self._segments = segments
        self._packer = packer
        self._scorer = scorer
        self._query = query
        self._probe = scorer.probe(query)
        self._scanned_depth = 0
        self._rankings: list[list[Region]] = []  # to that depth
        self._logits: dict[Region, float] = {}
        self._contents: dict[int, int] = {}  # by frame

    def rounds(self) -> Iterator[Round]:
        """Each goes twice as deep as the one before. The last has all frames."""
        regions = sum(map(len, self._segments))
        depth = FIRST_DEPTH
        while True:
            yield self._to_depth(depth)
            if depth >= regions:
                return
            depth *= 2

    def _to_depth(self, depth: int) -> Round:
        ranks = self._rough_ranks(depth)
        self._score([region for region in ranks if region not in self._logits])
        scored = [region for region in ranks if region in self._logits]
        scored.sort(key=lambda region: (-self._logits[region], region))
        deep = [region for region in scored if ranks[region] >= depth // 2]
        return Round(self._frames_of(scored), self._frames_of(deep))

    def _frames_of(self, regions: Sequence[Region]) -> list[Likely]:
        """Each by its first region."""
        logits: dict[int, float] = {}
        for frame, number in regions:
            logits.setdefault(frame, self._logits[frame, number])
        return [Likely(frame, self._contents[frame], logit) for frame, logit in logits.items()]

    def _rough_ranks(self, depth: int) -> dict[Region, int]:
        """The better of each region's two ranks."""
        if depth > self._scanned_depth:
            self._scanned_depth = _SCAN_AHEAD * depth
            self._rankings = [
                top_ranked(self._segments, ranking, self._probe, self._scanned_depth)
                for ranking in rankings_for(self._probe)
            ]
        ranks: dict[Region, int] = {}
        for regions in self._rankings:
            for rank, region in enumerate(regions[:depth]):
                ranks[region] = min(rank, ranks.get(region, rank))
        return ranks

    def _score(self, regions: Sequence[Region]) -> None:
        """Those of frames that have been removed get no logit."""
        numbers_in = defaultdict[int, list[int]](list)
        for frame, number in sorted(regions):
            numbers_in[frame].append(number)
        ids = list(numbers_in)
        for start in range(0, len(ids), _FRAMES_AT_ONCE):
            frames = self._catalogue.frames(ids[start : start + _FRAMES_AT_ONCE])
            present = [(frame, number) for frame in frames for number in numbers_in[frame]]
            records = [self._packer.record(frames[frame].regions, n) for frame, n in present]
            logits = self._scorer.logits(self._packer.decode(records))[:, self._query]
            self._logits.update(zip(present, logits.tolist(), strict=True))
            self._contents.update((frame, each.info.content) for frame, each in frames.items())
