"""What a back end implements. All else about running a model is the same for every one."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.bundle import Bundle
from jnn_deploy.bundle.hints import Hints
from jnn_deploy.bundle.manifest import Manifest
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.interface import Device
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.methods import hints_of, method_of
from jnn_deploy.methods.base import Method

HostArray = NDArray[np.generic]
Resident = HostArray | DeviceArray  # an array where the engine runs
Form = dict[str, bool]  # further arguments of a CPU back end's constructor
Work = Callable[[], None]  # queues something on a CUDA stream
Launcher = Callable[[Mapping[str, DeviceArray]], None]


class Backend:
    name: ClassVar[str]
    manifest: Manifest
    precision: str
    version: str
    note = ""  # what sets this apart from the back end's plain form
    bundle: Bundle | None = None

    @cached_property
    def method(self) -> Method[Any]:
        return method_of(self.manifest)

    @cached_property
    def hints(self) -> Hints:
        return hints_of(self.manifest)

    def asset(self, what: str) -> bytes | None:
        """A file that the method reads, if the model has it."""
        path = self.bundle.asset(what) if self.bundle else None
        return path.read_bytes() if path else None

    @property
    def where(self) -> str:
        """What it runs on, in a few words."""
        raise NotImplementedError


class CpuBackend(Backend):
    threads: int
    # How many threads may run graphs at once, each on one core. Small graphs scale badly over
    # cores, and Python's share of one run overlaps another's.
    lanes = 1

    @property
    def where(self) -> str:
        return f"{self.threads} threads"

    @classmethod
    def forms(cls, bundle: Bundle, precision: str) -> list[Form]:
        """Each way in which it can run this bundle. If there is none, raise the reason."""
        raise NotImplementedError

    def run(
        self, role: str, feeds: Mapping[str, HostArray], one_core: bool = False
    ) -> list[Floats]:
        """A graph's outputs, in the manifest's order, in memory of their own.

        With `one_core`, other lanes may be running the same graph.
        """
        raise NotImplementedError


class GpuBackend(Backend):
    """All its work goes on `stream`, and none of it waits for the GPU."""

    gpu: Device
    stream: int
    max_batch = 32
    captures = True  # until a capture fails
    max_queries: int

    @property
    def where(self) -> str:
        return self.gpu.name

    def launcher(self, role: str) -> Launcher:
        """A function that queues the graph, given each of its inputs and outputs by name.

        It is always given the same buffers, so it may prepare for their shapes.
        """
        raise NotImplementedError

    def capture(self, work: Work) -> Work:
        """`work`, which has run once, as a CUDA graph; or as it is, if it cannot be captured."""
        return self.gpu.capture(self.stream, work)
