"""OpenVINO on the CPU: the fast back end for BF16 and INT8."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from jnn_deploy._support import cache
from jnn_deploy._support.files import HeldFile
from jnn_deploy._support.machine import cpu_features, cpu_name, has_dot_products
from jnn_deploy._support.telemetry import import_openvino
from jnn_deploy.bundle import Bundle
from jnn_deploy.engines.base import CpuBackend, Form, HostArray
from jnn_deploy.engines.convolutions import Convolutions
from jnn_deploy.engines.onnxruntime import OnnxRuntime
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry.rows import Floats

if TYPE_CHECKING:
    from onnx import ModelProto
    from openvino import CompiledModel, InferRequest

Config = dict[str, str | int]
_KEPT_BYTES = 256 << 20  # of graph files, over the compiled models that are kept
_ALWAYS_KEPT = 3  # compiled models, however large
_QUANTISATION_GROUP = 128  # activations that share a scale, where OpenVINO rounds them as it runs


class _Requests:
    """A compiled model, with a request for each thread that is running it."""

    def __init__(self, compiled: "CompiledModel") -> None:
        self._compiled = compiled
        self._idle: list[InferRequest] = []

    def run(self, feeds: Mapping[str, HostArray], in_a_stream: bool) -> list[Floats]:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
        if in_a_stream:  # a blocking call would be tied to one stream, though another is free
            request.start_async(dict(feeds), share_inputs=True)
            request.wait()
            outputs = [tensor.data.copy() for tensor in request.output_tensors]
        else:
            outputs = list(request.infer(dict(feeds), share_inputs=True).to_tuple())
        self._idle.append(request)
        return outputs


class _Compiled(NamedTuple):
    requests: _Requests
    file_bytes: int


class OpenVino(CpuBackend):
    """It is faster on fixed shapes, so a graph is compiled, and cached, for each that it meets.

    A graph whose shapes follow what is in the frame is compiled once, with its axes open. Each
    change of shape costs it up to a millisecond, so small graphs of that sort go to ONNX Runtime.
    """

    name = "openvino"
    bundle: Bundle

    def __init__(self, bundle: Bundle, precision: str, threads: int) -> None:
        api = import_openvino()
        self._core = api.Core()
        self.bundle = bundle
        self.manifest = bundle.manifest
        self.version = api.__version__.split("-")[0]
        self.precision = precision
        self.threads = threads
        self.lanes = threads
        self._has_bf16 = precision == "int8" and "bf16" in precisions()
        self._compiled: OrderedDict[tuple[str, str, int], _Compiled] = OrderedDict()  # oldest first
        self._lock = threading.Lock()
        self._convolutions = Convolutions[_Requests](int8=precision == "int8")
        # Compiling comes later. By then an export may have put other files under these names.
        self._files = {name: HeldFile(bundle.file(name)) for name in bundle.names(precision)}
        self._handed_over = [role for role in self.hints.open_roles if self._hands_over(role)]
        self._onnx_runtime = None
        if self._handed_over:
            its_precision = "int8" if precision == "int8" else "fp32"
            self._onnx_runtime = OnnxRuntime(
                bundle, its_precision, threads, roles=self._handed_over
            )

    @classmethod
    def forms(cls, bundle: Bundle, precision: str) -> list[Form]:
        if precision not in precisions():
            raise JnnError(f"this CPU has no {precision} arithmetic")
        return [{}]

    def run(
        self, role: str, feeds: Mapping[str, HostArray], one_core: bool = False
    ) -> list[Floats]:
        if self._onnx_runtime and role in self._handed_over:
            return self._onnx_runtime.run(role, feeds, one_core)
        streams = self.lanes if one_core else 1
        if role == self.hints.sliding_role:
            compile = partial(self._compile_convolution, config=self._config(role, streams))
            convolution = self._convolutions.get(feeds, one_core, compile)
            if convolution:
                cells_name, _ = feeds
                return convolution.run({cells_name: feeds[cells_name]}, in_a_stream=streams > 1)
        return self._requests(role, feeds, streams).run(feeds, in_a_stream=streams > 1)

    def _requests(self, role: str, feeds: Mapping[str, HostArray], streams: int) -> _Requests:
        """Of the model for these inputs, which is compiled now if it is not among those kept."""
        fixed = role not in self.hints.open_roles
        shapes = {name: list(array.shape) for name, array in feeds.items()} if fixed else {}
        key = role, repr(shapes), streams
        with self._lock:
            if key not in self._compiled:
                file_bytes = self._files[self.manifest.graph(role, self.precision).file].size
                if fixed:
                    self._make_room(file_bytes)
                requests = _Requests(self._compile(role, shapes, streams))
                self._compiled[key] = _Compiled(requests, file_bytes)
            self._compiled.move_to_end(key)
            return self._compiled[key].requests

    def _make_room(self, file_bytes: int) -> None:
        while len(self._compiled) > _ALWAYS_KEPT:
            kept_bytes = sum(each.file_bytes for each in self._compiled.values())
            if kept_bytes + file_bytes <= _KEPT_BYTES:
                break
            self._compiled.popitem(last=False)

    def _hands_over(self, role: str) -> bool:
        """To ONNX Runtime: a graph that is light, or many small steps in FP32."""
        if role not in self.hints.heavy_roles:
            return True
        if self.precision == "int8" and role in self.hints.batched_roles:
            return True  # so quick in INT8 that the changes of shape tell
        in_fp32 = self._config(role)["INFERENCE_PRECISION_HINT"] == "f32"
        return in_fp32 and self.hints.quantisation_of(role).floats

    def _compile_convolution(self, model: "ModelProto", config: Config) -> _Requests:
        read = self._core.read_model(model.SerializeToString())
        return _Requests(self._core.compile_model(read, "CPU", config))

    def _config(self, role: str, streams: int = 1) -> Config:
        floats = self.precision if role in self.hints.heavy_roles else "fp32"
        if floats == "int8":  # for the layers that are not quantised
            mixed = self._has_bf16 and self.hints.quantisation_of(role).mixed
            floats = "bf16" if mixed else "fp32"
        rounds_itself = self.precision == "int8" and not self._rounds_rows(role)
        return {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": floats.replace("fp", "f"),
            "INFERENCE_NUM_THREADS": self.threads,
            "NUM_STREAMS": str(streams),
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": _QUANTISATION_GROUP if rounds_itself else 0,
        }

    def _rounds_rows(self, role: str) -> bool:
        """Faster than OpenVINO's own rounding, but without VNNI its sums would saturate."""
        if self.precision != "int8" or role not in self.hints.heavy_roles:
            return False
        return self.hints.quantisation_of(role).weights_only and has_dot_products()

    def _compile(self, role: str, shapes: dict[str, list[int]], streams: int) -> "CompiledModel":
        config = self._config(role, streams)
        network = self.bundle.identity(self.precision), role, shapes
        path = cache.path_for("openvino", self.version, cpu_name(), cpu_features(), network, config)
        content = cache.read(path)
        if content:
            with suppress(RuntimeError):
                return self._core.import_model(content, "CPU", config)
        model = self._core.read_model(self._graph(role))
        if shapes:
            model.reshape(shapes)
        compiled = self._core.compile_model(model, "CPU", config)
        cache.keep(path, compiled.export_model().getbuffer())
        return compiled

    def _graph(self, role: str) -> bytes:
        described = self.manifest.graph(role, self.precision)
        content = self._content(described.file)
        if not (described.weights or self._rounds_rows(role)):
            return content
        from jnn_deploy.optimize import graph, int8

        model = graph.parse(content, self._content)
        if self._rounds_rows(role):
            model = int8.with_rounded_rows(model)
        return model.SerializeToString()

    def _content(self, name: str) -> bytes:
        return self._files[name].read()


def precisions() -> list[str]:
    """Those in hardware. Asked for one that the CPU lacks, OpenVINO emulates it or takes FP32."""
    listed = import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ["fp32", "int8", *(name.lower() for name in ("BF16", "FP16") if name in listed)]
