"""PyTorch, on the CPU and on CUDA: a checkpoint with no export, or a traced bundle's graphs."""

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch.overrides import TorchFunctionMode

from jnn_deploy.bundle import Bundle
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.interface import Device
from jnn_deploy.engines.base import Backend, CpuBackend, GpuBackend, HostArray, Launcher, Work
from jnn_deploy.engines.torch_graph import TorchGraph
from jnn_deploy.errors import DeviceError, JnnError, first_line
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.models.base import Model, Stages
from jnn_deploy.models.graphs import GraphModule, describe_graphs
from jnn_deploy.optimize.graph import load

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_MOST_UNUSED = 8  # CUDA graphs that are kept though nothing will replay them
Graph = Callable[..., Sequence[torch.Tensor]]


class _Torch(Backend):
    name = "torch"
    _graphs: dict[str, Graph]
    _assets: dict[str, tuple[str, bytes]]

    def _load(
        self, source: Model | Bundle, precision: str, device: torch.device, split: bool = True
    ) -> None:
        """Without `split`, a model that is its own stages runs as it was trained."""
        if precision not in DTYPES:
            raise JnnError(
                f"torch does not run {precision}", f"export with --{precision} and run that"
            )
        self.precision = precision
        self.version = torch.__version__
        if isinstance(source, Bundle):
            self._load_graphs(source, device)
        else:
            stages = source.split() if split else copy.deepcopy(cast(Stages, source))
            self._load_stages(source, stages, device)

    def _load_graphs(self, bundle: Bundle, device: torch.device) -> None:
        self.bundle = bundle
        self.manifest = bundle.manifest
        self._assets = {}
        self._graphs = {}
        for role in self.manifest.roles:
            has_variant = f"{role}.{self.precision}" in self.manifest.graphs
            rounds = self.precision != "fp32" and role in self.hints.heavy_roles
            reduced = DTYPES[self.precision] if rounds and not has_variant else None
            model = load(bundle.graph_file(role, self.precision))
            self._graphs[role] = TorchGraph(model, device, reduced)

    def _load_stages(self, model: Model, stages: Stages, device: torch.device) -> None:
        self.manifest = describe_graphs(model, stages, "model")
        self._assets = model.assets()
        dtype = DTYPES[self.precision]
        exact = stages.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        reduced = exact if dtype == torch.float32 else copy.deepcopy(exact).to(dtype)
        self._graphs = {}
        for role in self.manifest.roles:
            if role in self.hints.heavy_roles:
                self._graphs[role] = _in_type(GraphModule(reduced, role, self.manifest), dtype)
            else:
                self._graphs[role] = GraphModule(exact, role, self.manifest)

    def asset(self, what: str) -> bytes | None:
        if what not in self._assets:
            return None
        _, content = self._assets[what]
        return content

    def _call(self, role: str, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        with torch.inference_mode():
            return self._graphs[role](*inputs)


def _in_type(module: GraphModule, dtype: torch.dtype) -> Graph:
    return lambda *inputs: module(*(x.to(dtype) if x.is_floating_point() else x for x in inputs))


class Torch(_Torch, CpuBackend):
    def __init__(
        self,
        model: Model | Bundle,
        precision: str,
        threads: int,
        split: bool = True,
        device: str = "cpu",
    ) -> None:
        """On another `device` it copies there and back at each run, as eager code does."""
        self.threads = threads
        self._device = torch.device(device)
        self._load(model, precision, self._device, split)

    def run(
        self, role: str, feeds: Mapping[str, HostArray], one_core: bool = False
    ) -> list[Floats]:
        inputs = [torch.from_numpy(x if x.flags.writeable else x.copy()) for x in feeds.values()]
        with using_threads(self.threads):
            outputs = self._call(role, [x.to(self._device) for x in inputs])
            return [x.contiguous().cpu().numpy() for x in outputs]


class TorchCuda(_Torch, GpuBackend):
    def __init__(self, model: Model | Bundle, precision: str, gpu: Device) -> None:
        if not torch.cuda.is_available():
            raise JnnError("this torch has no CUDA", "install its CUDA build, or use --device cpu")
        self._device = torch.device("cuda", gpu.ordinal)
        self._load(model, precision, self._device)
        # One of torch's own streams, so that its allocator never outlives the stream it served.
        self._stream = torch.cuda.Stream(self._device)
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        self.gpu = gpu
        self.stream = self._stream.cuda_stream
        self.max_queries = self.method.queries_a_run
        self._recorded: dict[object, torch.cuda.CUDAGraph] = {}
        self._in_use: weakref.WeakSet[Work] = weakref.WeakSet()

    def launcher(self, role: str) -> Launcher:
        graph = self.manifest.graphs[role]

        def launch(arrays: Mapping[str, DeviceArray]) -> None:
            try:
                with torch.cuda.stream(self._stream), WithoutTf32():
                    inputs = [self._shared(arrays[tensor.name]) for tensor in graph.inputs]
                    outputs = [self._shared(arrays[tensor.name]) for tensor in graph.outputs]
                    for output, value in zip(outputs, self._call(role, inputs), strict=True):
                        output.copy_(value)
            except RuntimeError as error:
                raise DeviceError(f"torch failed on the GPU: {first_line(error)}") from error

        return launch

    def _shared(self, array: DeviceArray) -> torch.Tensor:
        """The same memory."""
        return torch.as_tensor(array, device=self._device)

    def capture(self, work: Work) -> Work:
        """Through torch, whose allocator has to set aside the memory that the graph uses.

        Destroying one graph frees the cuBLAS workspace of all on its stream (pytorch#193402). So
        unused graphs are kept until there are several; then all go, and are captured again.
        """
        if len(self._recorded) - len(self._in_use) > _MOST_UNUSED:
            self._stream.synchronize()
            self._recorded.clear()
        key = object()

        def record() -> None:
            work()  # torch's library handles are for each thread, and a capture cannot make them
            graph = torch.cuda.CUDAGraph()
            self._recorded[key] = graph
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                work()

        def replay() -> None:
            if key not in self._recorded:
                record()
            with torch.cuda.stream(self._stream):
                self._recorded[key].replay()

        record()
        self._in_use.add(replay)
        return replay


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class WithoutTf32(TorchFunctionMode):
    """True FP32 for this thread alone: torch's own switches are the whole process's."""

    def __torch_function__(
        self,
        function: Callable[..., torch.Tensor],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> torch.Tensor:
        name = getattr(function, "__name__", "")
        kwargs = kwargs or {}
        if name == "conv2d":
            return _exact_convolution(*args, **kwargs)
        if _may_use_tf32(name) and args[0].dtype == torch.float32:
            return function(*map(_doubled, args), **kwargs).float()
        return function(*args, **kwargs)


def _may_use_tf32(function_name: str) -> bool:
    if function_name in ("linear", "matmul", "__matmul__"):
        return torch.backends.cuda.matmul.fp32_precision == "tf32"
    return function_name in ("conv1d", "conv3d", "conv_transpose2d")


def _doubled(argument: object) -> object:
    return argument.double() if isinstance(argument, torch.Tensor) else argument


def _exact_convolution(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> torch.Tensor:
    """Only this private form of conv2d takes TF32 as an argument."""

    def pair(value: int | Sequence[int]) -> Sequence[int]:
        return (value, value) if isinstance(value, int) else value

    return torch._convolution(
        x,
        weight,
        bias,
        stride=pair(stride),
        padding=pair(padding),
        dilation=pair(dilation),
        transposed=False,
        output_padding=(0, 0),
        groups=groups,
        benchmark=False,
        deterministic=False,
        cudnn_enabled=True,
        allow_tf32=False,
    )
