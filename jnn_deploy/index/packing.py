"""Regions as the bytes that an index stores. docs/index.md has the layout."""

from collections.abc import Iterable, Sequence
from types import ModuleType

import numpy as np

from jnn_deploy.errors import require
from jnn_deploy.methods.regions.stored import Regions

# A frame's first regions are kept more exactly: they are nearly all of a large search's best
# matches, whose scores are close.
_FINE_REGIONS = 4
_BOX_STEPS = 65535


def import_faiss() -> ModuleType:
    return require("faiss", "index", "An index")


class Packer:
    """A frame's bytes are a record for each region, the most like an object first."""

    def __init__(self, depth: int) -> None:
        self._fine = _Format(depth, "QT_fp16")
        self._coarse = _Format(depth, "QT_6bit")  # it moves a logit by about 0.03

    def pack(self, regions: Regions) -> bytes:
        fine, coarse = np.split(np.argsort(-regions.objectness, kind="stable"), [_FINE_REGIONS])
        return self._fine.encode(regions.at(fine)) + self._coarse.encode(regions.at(coarse))

    def count(self, packed: bytes) -> int:
        fine = min(_FINE_REGIONS, len(packed) // self._fine.size)
        return fine + (len(packed) - fine * self._fine.size) // self._coarse.size

    def record(self, packed: bytes, number: int) -> bytes:
        return packed[self._start(number) : self._start(number + 1)]

    def unpack(self, frames: Iterable[bytes]) -> Regions:
        """All their regions, in a row."""
        return self.decode(
            [self.record(each, n) for each in frames for n in range(self.count(each))]
        )

    def decode(self, records: Sequence[bytes]) -> Regions:
        is_coarse = [len(record) == self._coarse.size for record in records]
        fine = self._fine.decode(each for each in records if len(each) == self._fine.size)
        coarse = self._coarse.decode(each for each in records if len(each) == self._coarse.size)
        fine_first = np.argsort(is_coarse, kind="stable")
        return Regions.joined([fine, coarse]).at(np.argsort(fine_first))

    def _start(self, number: int) -> int:
        fine = min(number, _FINE_REGIONS)
        return fine * self._fine.size + (number - fine) * self._coarse.size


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
