"""The convolutions that a CPU back end has compiled for the hints' `sliding_role`."""

import threading
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Generic, TypeVar, cast

from jnn_deploy.engines.base import HostArray
from jnn_deploy.geometry.rows import Floats

if TYPE_CHECKING:
    from onnx import ModelProto

Compiled = TypeVar("Compiled")
_WORTH_COMPILING = 10_000  # logits in one run
_MOST_KEPT = 32


class Convolutions(Generic[Compiled]):
    """One for each array of templates, for as long as that array lives."""

    def __init__(self, int8: bool) -> None:
        self._int8 = int8
        self._compiled: dict[tuple[int, bool], Compiled] = {}  # by the array's id, and `one_core`
        self._lock = threading.Lock()

    def get(
        self,
        feeds: Mapping[str, HostArray],
        one_core: bool,
        compile: Callable[["ModelProto"], Compiled],
    ) -> Compiled | None:
        """It takes the first of the feeds alone. None where the bundle's own graph is to run.

        That depends on sizes alone, so a frame gives the same result each time, unless there are
        more arrays of templates than are kept.
        """
        (cells_name, cells), (_, templates) = feeds.items()
        _, depth, rows, columns = cells.shape
        if len(templates) * rows * columns < _WORTH_COMPILING:
            return None
        key = id(templates), one_core
        with self._lock:
            if key not in self._compiled and len(self._compiled) < _MOST_KEPT:
                from jnn_deploy.optimize.sliding import as_convolution

                model = as_convolution(cells_name, depth, cast(Floats, templates), self._int8)
                self._compiled[key] = compile(model)
                weakref.finalize(templates, self._compiled.pop, key)
            return self._compiled.get(key)
