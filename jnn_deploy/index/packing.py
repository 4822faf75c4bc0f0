"""Regions as the bytes that an index stores. docs/index.md has the layout."""

import bisect
from collections.abc import Iterable, Sequence
from types import ModuleType

import numpy as np

from jnn_deploy.errors import require
from jnn_deploy.methods.regions.stored import Regions

# From which of a frame's regions on each quantiser is used. The first few are nearly all of a large
# search's best matches, whose scores are close. 6 bits move a logit by about 0.03, and 4 by 0.1.
_QUANTISERS = {0: "QT_fp16", 4: "QT_6bit", 28: "QT_4bit"}
_BOX_STEPS = 65535


def import_faiss() -> ModuleType:
    return require("faiss", "index", "An index")


class Packer:
    """A frame's bytes are a record for each region, the most like an object first."""

    def __init__(self, depth: int) -> None:
        self._formats = [_Format(depth, quantiser) for quantiser in _QUANTISERS.values()]
        *earlier_formats, last_format = self._formats
        sizes = np.repeat([each.size for each in earlier_formats], np.diff(list(_QUANTISERS)))
        self._early_starts = np.cumsum([0, *sizes]).tolist()  # up to the first of the last format
        self._last_size = last_format.size

    def pack(self, regions: Regions) -> bytes:
        groups = np.split(np.argsort(-regions.objectness, kind="stable"), list(_QUANTISERS)[1:])
        pairs = zip(self._formats, groups, strict=True)
        return b"".join(its_format.encode(regions.at(group)) for its_format, group in pairs)

    def count(self, packed: bytes) -> int:
        early = bisect.bisect(self._early_starts, len(packed)) - 1
        return early + (len(packed) - self._early_starts[early]) // self._last_size

    def record(self, packed: bytes, number: int) -> bytes:
        return packed[self._start(number) : self._start(number + 1)]

    def unpack(self, frames: Iterable[bytes]) -> Regions:
        """All their regions, in a row."""
        records = [self.record(each, n) for each in frames for n in range(self.count(each))]
        return self.decode(records)

    def decode(self, records: Sequence[bytes]) -> Regions:
        """A record's size tells its format."""
        sizes = np.array([len(record) for record in records])
        groups = [np.flatnonzero(sizes == its_format.size) for its_format in self._formats]
        parts = [
            its_format.decode(records[n] for n in group.tolist())
            for its_format, group in zip(self._formats, groups, strict=True)
        ]
        return Regions.joined(parts).at(np.argsort(np.concatenate(groups)))

    def _start(self, number: int) -> int:
        early = min(number, len(self._early_starts) - 1)
        return self._early_starts[early] + (number - early) * self._last_size


class _Format:
    """Records whose vectors go through one of FAISS's scalar quantisers."""

    def __init__(self, depth: int, quantiser: str) -> None:
        library_class = import_faiss().ScalarQuantizer
        self._quantiser = library_class(depth, getattr(library_class, quantiser))
        self._quantiser.train(np.repeat(np.array([[-1], [1]], np.float32), depth, axis=1))
        self._layout = np.dtype(
            [
                ("box", "<u2", 4),
                ("facts", "<f4", 3),
                ("noun", "<u2"),
                ("peak", "<f2"),  # the vector's largest magnitude, by which it is divided
                ("code", "u1", self._quantiser.code_size),
            ]
        )
        self.size = self._layout.itemsize

    def encode(self, regions: Regions) -> bytes:
        peaks = np.abs(regions.vectors).max(1).astype(np.float16)
        records = np.empty(len(peaks), self._layout)
        records["box"] = np.round(regions.boxes * _BOX_STEPS)
        records["facts"] = regions.facts
        records["noun"] = regions.nouns
        records["peak"] = peaks
        records["code"] = self._quantiser.compute_codes(regions.vectors / peaks[:, None])
        return records.tobytes()

    def decode(self, parts: Iterable[bytes]) -> Regions:
        records = np.frombuffer(b"".join(parts), self._layout)
        vectors = self._quantiser.decode(np.ascontiguousarray(records["code"]))
        vectors *= records["peak"].astype(np.float32)[:, None]
        return Regions(
            boxes=records["box"] / np.float32(_BOX_STEPS),
            vectors=vectors,
            facts=records["facts"],
            nouns=records["noun"],
        )
