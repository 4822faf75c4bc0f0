"""Regions as the bytes that an index stores. docs/index.md has the layout."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.errors import require
from jnn_deploy.methods.regions.stored import Regions

_BOX_STEPS = 65535


def import_faiss() -> ModuleType:
    return require("faiss", "index", "An index")


class Packer:
    """Each number of a vector takes 6 bits, which moves a logit by about 0.02."""

    def __init__(self, depth: int) -> None:
        faiss = import_faiss()
        self._quantiser = faiss.ScalarQuantizer(depth, faiss.ScalarQuantizer.QT_6bit)
        self._quantiser.train(np.repeat(np.array([[-1], [1]], np.float32), depth, axis=1))
        self._layout = np.dtype(
            [
                ("box", "<u2", 4),
                ("facts", "<f2", 3),
                ("noun", "<u2"),
                ("peak", "<f2"),  # the vector's largest magnitude, by which it is divided
                ("code", "u1", self._quantiser.code_size),
            ]
        )

    def pack(self, regions: Regions) -> bytes:
        peaks = np.abs(regions.vectors).max(1, keepdims=True)
        records = np.empty(len(peaks), self._layout)
        records["box"] = np.round(regions.boxes * _BOX_STEPS)
        records["facts"] = regions.facts
        records["noun"] = regions.nouns
        records["peak"] = peaks[:, 0]
        records["code"] = self._quantiser.compute_codes(regions.vectors / peaks)
        return records.tobytes()

    def count(self, packed: bytes) -> int:
        return len(packed) // self._layout.itemsize

    def one_of(self, packed: bytes, number: int) -> bytes:
        size = self._layout.itemsize
        return packed[number * size : (number + 1) * size]

    def unpack(self, parts: Sequence[bytes]) -> Regions:
        """The regions of all the parts, in a row."""
        records = np.frombuffer(b"".join(parts), self._layout)
        vectors: NDArray[np.float32] = self._quantiser.decode(np.ascontiguousarray(records["code"]))
        return Regions(
            boxes=records["box"] / np.float32(_BOX_STEPS),
            vectors=vectors * records["peak"].astype(np.float32)[:, None],
            facts=records["facts"].astype(np.float32),
            nouns=records["noun"].copy(),
        )
