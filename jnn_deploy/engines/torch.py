"""The split model in PyTorch, on the CPU and on CUDA. It runs a checkpoint with no export."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from jnn_deploy.cuda.device import Device, DeviceArray
from jnn_deploy.engines.base import Backend, CpuBackend, GpuBackend, Launcher, Work
from jnn_deploy.errors import DeviceError, JnnError, first_line
from jnn_deploy.imaging.postprocess import Floats
from jnn_deploy.models.base import Model
from jnn_deploy.models.graphs import GraphModule, describe_graphs

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class _Torch(Backend):
    name = "torch"

    def _load(self, model: Model, precision: str, device: torch.device) -> None:
        if precision not in DTYPES:
            raise JnnError(
                f"torch does not run {precision}", f"export with --{precision} and run that"
            )
        stages = model.split()
        self.manifest = describe_graphs(model, stages, "model")
        self.precision, self.version = precision, torch.__version__
        exact = stages.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        reduced = exact if precision == "fp32" else copy.deepcopy(exact).to(DTYPES[precision])
        self._graphs = {
            role: GraphModule(exact if role == "query" else reduced, role, self.manifest)
            for role in self.manifest.roles
        }

    def _call(self, role: str, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        dtype = DTYPES[self.precision]
        with torch.inference_mode():
            return self._graphs[role](
                *(x.to(dtype) if x.is_floating_point() else x for x in inputs)
            )


class Torch(_Torch, CpuBackend):
    def __init__(self, model: Model, precision: str, threads: int) -> None:
        self.threads = threads
        self._load(model, precision, torch.device("cpu"))

    def run(self, role: str, feeds: Mapping[str, Any]) -> list[Floats]:
        inputs = [torch.from_numpy(x if x.flags.writeable else x.copy()) for x in feeds.values()]
        with using_threads(self.threads):
            return [x.contiguous().numpy() for x in self._call(role, inputs)]


class TorchCuda(_Torch, GpuBackend):
    def __init__(self, model: Model, precision: str, gpu: Device) -> None:
        if not torch.cuda.is_available():
            raise JnnError("this torch has no CUDA", "install its CUDA build, or use --device cpu")
        self._device = torch.device("cuda", gpu.ordinal)
        self._load(model, precision, self._device)
        # One of torch's own streams, so that its allocator never outlives the stream it served.
        self._stream = torch.cuda.Stream(self._device)
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        self.gpu, self.stream = gpu, self._stream.cuda_stream
        self.max_queries = self.manifest.queries_a_run

    def launcher(self, role: str) -> Launcher:
        graph = self.manifest.graphs[role]

        def launch(arrays: Mapping[str, DeviceArray]) -> None:
            try:
                with torch.cuda.stream(self._stream), without_tf32():
                    inputs, outputs = (
                        [torch.as_tensor(arrays[t.name], device=self._device) for t in tensors]
                        for tensors in (graph.inputs, graph.outputs)
                    )
                    for output, value in zip(outputs, self._call(role, inputs), strict=True):
                        output.copy_(value)
            except RuntimeError as error:
                raise DeviceError(f"torch failed on the GPU: {first_line(error)}") from error

        return launch

    def capture(self, work: Work) -> Work:
        """Through torch, whose allocator has to set aside the memory that the graph uses."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            work()

        def replay() -> None:
            with torch.cuda.stream(self._stream):
                graph.replay()

        return replay


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def without_tf32() -> Iterator[None]:
    switches: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            switch.fp32_precision = value
