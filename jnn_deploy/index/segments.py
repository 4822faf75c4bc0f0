"""Rough copies of all regions, small enough to keep in memory and scan for each query.

A segment covers a run of frame ids. It is worked out from the catalogue, so one that is missing or
out of date costs only time.
"""

import io
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.geometry.rows import Floats
from jnn_deploy.index.catalogue import Catalogue, Extent, Header
from jnn_deploy.index.packing import Packer, import_faiss
from jnn_deploy.methods.regions.stored import Probe

if TYPE_CHECKING:
    import faiss

FRAMES = 1024  # ids in one segment
_LEAST_STORED = 256  # frames: fewer are quick to scan as they are
_LEAST_ALIVE = 0.9  # the share of its frames that must still exist, or it is made again
_AXES = 128  # principal axes, which hold about 95% of the variance
_BITS = 4  # for each
_MOST_SAMPLES = 16_384  # regions, from which the axes and their quantisers are fitted


Region = tuple[int, int]  # a frame's id, and the region's number in it


class Candidates(NamedTuple):
    """Regions of one segment."""

    scores: Floats  # rough ones
    positions: NDArray[np.int64]


@dataclass(frozen=True)
class Segment:
    frames: NDArray[np.int64]
    starts: NDArray[np.int64]  # of each frame's regions, in the arrays below and in `vectors`
    nouns: NDArray[np.integer]
    objectness: NDArray[np.float16]
    centre: Floats  # the mean of the regions' linear features
    axes: Floats  # onto which the features less that mean are projected
    vectors: "faiss.Index"

    @classmethod
    def of(cls, catalogue: Catalogue, packer: Packer, number: int, compress: bool) -> "Segment":
        faiss = import_faiss()
        frames = catalogue.frames(range(number * FRAMES, (number + 1) * FRAMES))
        packed = [frame.regions for frame in frames.values()]
        regions = packer.unpack(packed)
        features = regions.linear_features()
        centre = features.sum(0) / max(1, len(features))
        features -= centre
        if compress:
            step = 1 + len(features) // _MOST_SAMPLES
            axes = _principal_axes(features[::step])
            features = features @ axes
            count = features.shape[1]
            vectors = faiss.IndexPQFastScan(count, count, _BITS, faiss.METRIC_INNER_PRODUCT)
            vectors.train(features[::step])
        else:
            axes = np.eye(len(centre), dtype=np.float32)
            vectors = faiss.IndexFlatIP(len(centre))
        vectors.add(features)
        return cls(
            frames=np.array(list(frames), np.int64),
            starts=np.cumsum([0, *map(packer.count, packed)])[:-1],
            nouns=regions.nouns,
            objectness=regions.objectness.astype(np.float16),
            centre=centre,
            axes=axes,
            vectors=vectors,
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Segment":
        with np.load(io.BytesIO(data)) as stored:
            arrays = dict(stored)
        vectors = import_faiss().deserialize_index(arrays.pop("vectors"))
        return cls(**arrays, vectors=vectors)

    def to_bytes(self) -> bytes:
        data = io.BytesIO()
        np.savez(data, **vars(self) | {"vectors": import_faiss().serialize_index(self.vectors)})
        return data.getvalue()

    def __len__(self) -> int:
        return len(self.nouns)

    def by_vector(self, probe: Probe, count: int) -> Candidates:
        projected = probe.weights[None] @ self.axes
        (scores,), (positions,) = self.vectors.search(projected, min(count, len(self)))
        is_found = positions >= 0
        scores = scores[is_found] + self.centre @ probe.weights
        return Candidates(scores, positions[is_found])

    def by_noun(self, probe: Probe, count: int) -> Candidates:
        assert probe.by_noun is not None
        scores = probe.by_noun[self.nouns] + self.objectness
        positions = _highest(scores, count)
        return Candidates(scores[positions], positions)

    def regions_at(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """A row for each: its frame's id, and its number there."""
        owners = np.searchsorted(self.starts, positions, side="right") - 1
        return np.column_stack([self.frames[owners], positions - self.starts[owners]])


RoughRanking = Callable[[Segment, Probe, int], Candidates]


def rankings_for(probe: Probe) -> list[RoughRanking]:
    return [Segment.by_vector] if probe.by_noun is None else [Segment.by_vector, Segment.by_noun]


def top_ranked(
    segments: Sequence[Segment],
    ranking: RoughRanking,
    probe: Probe,
    count: int,
) -> list[Region]:
    """Over all the segments, best first."""
    parts = [ranking(segment, probe, count) for segment in segments]
    scores = np.concatenate([part.scores for part in parts])
    least = scores[_highest(scores, count)].min()
    regions = np.concatenate(
        [
            segment.regions_at(part.positions[part.scores >= least])
            for segment, part in zip(segments, parts, strict=True)
        ]
    )
    best_first = np.argsort(-scores[scores >= least], kind="stable")[:count]
    return [(frame, number) for frame, number in regions[best_first].tolist()]


class LoadedSegments:
    """Keeps an index's segments between searches. Threads may share it."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._loaded: dict[tuple[str, int, Extent], Segment] = {}
        self._lock = threading.Lock()

    def current(self, header: Header) -> list[Segment]:
        """For the frames that the catalogue has now."""
        with self._lock:
            stored = self._catalogue.stored_extents()
            wanted = [
                (header.uuid, number, stored[number] if _serves(stored.get(number), now) else now)
                for number, now in self._catalogue.extents(FRAMES).items()
            ]
            self._loaded = {key: self._loaded[key] for key in wanted if key in self._loaded}
            for key in wanted:
                if key not in self._loaded:
                    _, number, extent = key
                    self._loaded[key] = self._load(header, number, extent)
            return [self._loaded[key] for key in wanted if len(self._loaded[key])]

    def clear(self) -> None:
        with self._lock:
            self._loaded.clear()

    def _load(self, header: Header, number: int, extent: Extent) -> Segment:
        data = self._catalogue.segment(number, extent)
        if data:
            return Segment.from_bytes(data)
        return Segment.of(self._catalogue, Packer(header.depth), number, compress=False)


def store_segments(catalogue: Catalogue, packer: Packer, with_last: bool) -> None:
    """Bring the stored ones up to date. While frames are being added, the last can wait."""
    extents = catalogue.extents(FRAMES)
    stored = catalogue.stored_extents()
    for number in sorted({*extents, *stored}):
        now = extents.get(number, Extent(frames=0, last_frame=0))
        if _serves(stored.get(number), now) or (not with_last and number == max(extents)):
            continue
        if now.frames >= _LEAST_STORED:
            segment = Segment.of(catalogue, packer, number, compress=True)
            catalogue.put_segment(number, now, segment.to_bytes())
        elif number in stored:
            catalogue.remove_segment(number)


def _serves(stored: Extent | None, now: Extent) -> bool:
    if stored is None:
        return False
    return stored.last_frame >= now.last_frame and now.frames >= _LEAST_ALIVE * stored.frames


def _principal_axes(centred: Floats) -> Floats:
    _, axes = np.linalg.eigh(centred.T @ centred)
    return axes[:, -_AXES:].copy()


def _highest(scores: Floats, count: int) -> NDArray[np.intp]:
    """Their positions, in no order."""
    if count >= len(scores):
        return np.arange(len(scores))
    return np.argpartition(-scores, count)[:count]
