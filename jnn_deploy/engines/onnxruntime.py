"""ONNX Runtime, on the CPU and on CUDA."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from jnn_deploy._support import files
from jnn_deploy._support.machine import cpu_features, cpu_name
from jnn_deploy._support.telemetry import import_onnxruntime
from jnn_deploy.bundle import Bundle
from jnn_deploy.cuda.device import Device, DeviceArray
from jnn_deploy.engines.base import CpuBackend, GpuBackend, Launcher, Work
from jnn_deploy.errors import DeviceError, JnnError, first_line, install_hint
from jnn_deploy.imaging.postprocess import Floats

_CUDA = "CUDAExecutionProvider"
_WINOGRAD_VERSION = 2  # raise it with any change to the rewrite, to retire cached graphs


class OnnxRuntime(CpuBackend):
    name = "onnxruntime"

    def __init__(
        self, bundle: Bundle, precision: str, threads: int, winograd: bool = False
    ) -> None:
        self._ort, self._bundle, self._winograd = import_onnxruntime(), bundle, winograd
        self.manifest, self.precision, self.threads = bundle.manifest, precision, threads
        self.version, self.note = self._ort.__version__, "Winograd" if winograd else ""
        self._sessions = {role: self._open(role) for role in self.manifest.roles}

    @classmethod
    def forms(cls, bundle: Bundle, precision: str) -> list[dict[str, Any]]:
        if precision not in ("fp32", "int8"):
            raise JnnError(f"ONNX Runtime has no {precision} arithmetic on a CPU")
        return [{}, {"winograd": True}] if precision == "fp32" else [{}]

    def run(self, role: str, feeds: Mapping[str, Any]) -> list[Floats]:
        return list(self._sessions[role].run(None, feeds))

    def _open(self, role: str) -> Any:
        path = self._bundle.graph_file(role, self.precision)
        if role != "query" and self._winograd:
            return self._open_winograd(role)
        if role != "query" and self.precision == "int8":
            from jnn_deploy.optimize import graph, int8

            return self._session(int8.with_rounded_outputs(graph.load(path)).SerializeToString())
        return self._session(path)

    def _open_winograd(self, role: str) -> Any:
        """Cached as ONNX Runtime has optimised it, which loads three times as fast."""
        made_for = (self._bundle.identity("fp32"), role, self.version, cpu_name(), cpu_features())
        path = files.cache_path("winograd", _WINOGRAD_VERSION, *made_for)
        optimised, as_it_is = path.with_suffix(".onnx"), self._ort.GraphOptimizationLevel(0)
        with suppress(Exception):  # it is not there yet, or is damaged
            return self._session(optimised, graph_optimization_level=as_it_is)
        from jnn_deploy.optimize.winograd import write_winograd

        write_winograd(self._bundle, role, path)
        with suppress(Exception), files.replacing(optimised) as scratch:  # the disk may be full
            return self._session(path, optimized_model_filepath=str(scratch))
        return self._session(path)

    def _session(self, graph: Path | bytes, **settings: Any) -> Any:
        options = _options(self._ort)
        options.intra_op_num_threads = self.threads
        options.enable_mem_pattern = False  # it would set a second arena beside the first run's
        # Its threads would spin on after a run, and starve the decoder and the host program.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for name, value in settings.items():
            setattr(options, name, value)
        return self._ort.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxRuntimeCuda(GpuBackend):
    name = "onnxruntime"

    def __init__(self, bundle: Bundle, precision: str, gpu: Device) -> None:
        if precision not in ("fp32", "fp16"):
            raise JnnError(f"ONNX Runtime has no {precision} on a GPU", "use TensorRT, or fp32")
        self._ort = import_onnxruntime()
        self.manifest, self.precision, self.version = (
            bundle.manifest,
            precision,
            self._ort.__version__,
        )
        self.gpu, self.stream, self.max_queries = gpu, gpu.stream(), self.manifest.queries_a_run
        with suppress(AttributeError):  # before 1.21 it finds only the system's libraries
            self._ort.preload_dlls()
        roles = self.manifest.roles
        self._sessions = {role: self._open(bundle.graph_file(role, precision)) for role in roles}
        self._queue_only = self._ort.RunOptions()
        self._queue_only.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def launcher(self, role: str) -> Launcher:
        session, graph = self._sessions[role], self.manifest.graphs[role]
        binding = session.io_binding()

        def launch(arrays: Mapping[str, DeviceArray]) -> None:
            sides = (binding.bind_input, graph.inputs), (binding.bind_output, graph.outputs)
            for bind, tensors in sides:
                for tensor in tensors:
                    x = arrays[tensor.name]
                    bind(tensor.name, "cuda", self.gpu.ordinal, x.dtype.type, x.shape, x.pointer)
            try:
                session.run_with_iobinding(binding, self._queue_only)
            except RuntimeError as error:
                raise DeviceError(f"ONNX Runtime failed on the GPU: {first_line(error)}") from error

        return launch

    def capture(self, work: Work) -> Work:
        return work  # it allocates, and computes shapes on the host, while it runs

    def _open(self, path: Path) -> Any:
        settings = {
            "device_id": self.gpu.ordinal,
            "user_compute_stream": str(self.stream),
            "use_tf32": 0,
            "prefer_nhwc": int(self.precision == "fp16"),
        }
        session = None
        if _CUDA in self._ort.get_available_providers():
            with suppress(RuntimeError):
                session = self._ort.InferenceSession(
                    path, _options(self._ort), [(_CUDA, settings)], enable_fallback=0
                )
        if session is None or session.get_providers()[0] != _CUDA:  # it takes the CPU unasked
            raise JnnError("ONNX Runtime could not start CUDA", f"{install_hint('ort-cuda')}")
        return session


def _options(ort: Any) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    return options
