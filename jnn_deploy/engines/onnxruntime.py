"""ONNX Runtime, on the CPU and on CUDA."""

import io
from collections.abc import Collection, Mapping
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jnn_deploy._support import cache, files
from jnn_deploy._support.machine import cpu_features, cpu_name, has_dot_products
from jnn_deploy._support.telemetry import import_onnxruntime
from jnn_deploy.bundle import Bundle
from jnn_deploy.cuda.device import DeviceArray
from jnn_deploy.cuda.interface import Device
from jnn_deploy.engines.base import CpuBackend, Form, GpuBackend, HostArray, Launcher, Work
from jnn_deploy.engines.convolutions import Convolutions
from jnn_deploy.errors import DeviceError, JnnError, first_line, install_hint
from jnn_deploy.geometry.rows import Floats
from jnn_deploy.methods import hints_of

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import InferenceSession, SessionOptions

_CUDA = "CUDAExecutionProvider"
_WINOGRAD_VERSION = 2  # raise it with any change to the rewrite, to retire cached graphs


class OnnxRuntime(CpuBackend):
    name = "onnxruntime"
    bundle: Bundle

    def __init__(
        self,
        bundle: Bundle,
        precision: str,
        threads: int,
        winograd: bool = False,
        roles: Collection[str] | None = None,
    ) -> None:
        """With `roles`, it opens only those graphs."""
        self._ort = import_onnxruntime()
        self._winograd = winograd
        self.bundle = bundle
        self.manifest = bundle.manifest
        self.precision = precision
        self.threads = threads
        self.lanes = threads
        self.version = self._ort.__version__
        self.note = "Winograd" if winograd else ""
        if roles is None:
            roles = [role for role in self.manifest.roles if role not in self.hints.lazy_roles]
        self._convolutions = Convolutions["InferenceSession"](int8=True)
        self._sessions: dict[tuple[str, int], InferenceSession] = {}  # by role and threads
        for role in roles:
            usual_threads = 1 if role in self.hints.batched_roles else threads
            self._sessions[role, usual_threads] = self._open(role, usual_threads)
        # With lanes, a graph may be opened once more. By then an export may have replaced its file.
        names = bundle.names(precision) if self.hints.batched_roles else []
        self._files = {name: files.HeldFile(bundle.file(name)) for name in names}

    @classmethod
    def forms(cls, bundle: Bundle, precision: str) -> list[Form]:
        if precision not in ("fp32", "int8"):
            raise JnnError(f"ONNX Runtime has no {precision} arithmetic on a CPU")
        if precision == "fp32" and hints_of(bundle.manifest).convolves:
            return [{}, {"winograd": True}]
        return [{}]

    def run(
        self, role: str, feeds: Mapping[str, HostArray], one_core: bool = False
    ) -> list[Floats]:
        threads = 1 if one_core else self.threads
        if role == self.hints.sliding_role and self.precision == "int8":
            compile = partial(self._integer_session, threads=threads)
            convolution = self._convolutions.get(feeds, one_core, compile)
            if convolution:
                cells_name, _ = feeds
                return list(convolution.run(None, {cells_name: feeds[cells_name]}))
        return list(self._session_of(role, threads).run(None, feeds))

    def _session_of(self, role: str, threads: int) -> "InferenceSession":
        if (role, threads) not in self._sessions:
            opened = self._reopen(role, threads) if self._files else self._open(role, threads)
            self._sessions.setdefault((role, threads), opened)  # another lane may have been first
        return self._sessions[role, threads]

    def _reopen(self, role: str, threads: int) -> "InferenceSession":
        """From the files as they were at the start, and never in Winograd's form."""
        from jnn_deploy.optimize import graph

        def read(name: str) -> bytes:
            return self._files[name].read()

        model = graph.parse(read(self.manifest.graph(role, self.precision).file), read)
        if self._is_quantised(role):
            return self._integer_session(model, threads)
        return self._session(model.SerializeToString(), threads)

    def _is_quantised(self, role: str) -> bool:
        return self.precision == "int8" and f"{role}.int8" in self.manifest.graphs

    def _open(self, role: str, threads: int) -> "InferenceSession":
        path = self.bundle.graph_file(role, self.precision)
        if self._winograd and role in self.hints.heavy_roles:
            return self._open_winograd(role, threads)
        if self._is_quantised(role):
            from jnn_deploy.optimize import graph

            return self._integer_session(graph.load(path), threads)
        return self._session(path, threads)

    def _integer_session(self, variant: "ModelProto", threads: int) -> "InferenceSession":
        from jnn_deploy.optimize.int8_onnxruntime import with_rounded_outputs

        rounded = with_rounded_outputs(variant, saturates=not has_dot_products())
        return self._session(rounded.SerializeToString(), threads)

    def _open_winograd(self, role: str, threads: int) -> "InferenceSession":
        """Cached as ONNX Runtime has optimised it, which loads three times as fast."""
        made_for = (self.bundle.identity("fp32"), role, self.version, cpu_name(), cpu_features())
        path = cache.path_for("winograd", _WINOGRAD_VERSION, *made_for)
        optimised = path.with_suffix(".onnx")
        weights = path.with_suffix(".weights")
        if cache.is_sound(optimised, weights):
            return self._session(optimised, threads, optimise=False)
        from jnn_deploy.optimize.winograd import write_winograd

        write_winograd(self.bundle, role, path)
        with suppress(Exception):  # the disk may be full
            with files.replacing(optimised) as scratch:
                session = self._session(path, threads, save_optimised=scratch)
            cache.seal(optimised, weights)
            return session
        return self._session(path, threads)

    def _session(
        self,
        graph: Path | bytes,
        threads: int,
        optimise: bool = True,
        save_optimised: Path | None = None,
    ) -> "InferenceSession":
        options = _quiet_options()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # it would set a second arena beside the first run's
        # Its threads would spin on after a run, and starve the decoder and the host program.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not optimise:
            options.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if save_optimised:
            options.optimized_model_filepath = str(save_optimised)
        return self._ort.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxRuntimeCuda(GpuBackend):
    name = "onnxruntime"

    def __init__(self, bundle: Bundle, precision: str, gpu: Device) -> None:
        if precision not in ("fp32", "fp16"):
            raise JnnError(f"ONNX Runtime has no {precision} on a GPU", "use TensorRT, or fp32")
        self._ort = import_onnxruntime()
        self.bundle = bundle
        self.manifest = bundle.manifest
        self.precision = precision
        self.version = self._ort.__version__
        self.gpu = gpu
        self.stream = gpu.stream()
        self.max_queries = self.method.queries_a_run
        # Before 1.21 it finds only the system's libraries. It reports on stdout, where results go.
        with suppress(AttributeError), redirect_stdout(io.StringIO()):
            self._ort.preload_dlls()
        from jnn_deploy.optimize import graph

        self._graphs = {
            role: graph.load(bundle.graph_file(role, precision)).SerializeToString()
            for role in self.manifest.roles
        }
        self._queue_only = self._ort.RunOptions()
        self._queue_only.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._try_a_convolution()

    def launcher(self, role: str) -> Launcher:
        """Each has a session of its own, since one plans again at every change of shape."""
        session = self._open(role)
        graph = self.manifest.graphs[role]
        binding = session.io_binding()

        def launch(arrays: Mapping[str, DeviceArray]) -> None:
            def buffer(name: str) -> tuple[str, int, type, tuple[int, ...], int]:
                array = arrays[name]
                return "cuda", self.gpu.ordinal, array.dtype.type, array.shape, array.pointer

            for tensor in graph.inputs:
                binding.bind_input(tensor.name, *buffer(tensor.name))
            for tensor in graph.outputs:
                binding.bind_output(tensor.name, *buffer(tensor.name))
            try:
                session.run_with_iobinding(binding, self._queue_only)
            except Exception as error:  # its errors share no base class
                raise DeviceError(f"ONNX Runtime failed on the GPU: {first_line(error)}") from error

        return launch

    def capture(self, work: Work) -> Work:
        return work  # it allocates, and computes shapes on the host, while it runs

    def _try_a_convolution(self) -> None:
        """cuDNN is loaded at the first run. Missing then, it could no longer be passed over."""
        sizes = self.hints.usual_sizes("query")
        inputs = self.manifest.graphs["query"].inputs
        session = self._open("query")
        try:
            session.run(None, {t.name: np.zeros(t.sized(sizes), t.dtype) for t in inputs})
        except Exception as error:
            raise _no_cuda(first_line(error)) from error

    def _open(self, role: str) -> "InferenceSession":
        settings = {
            "device_id": self.gpu.ordinal,
            "user_compute_stream": str(self.stream),
            "use_tf32": 0,
            "prefer_nhwc": int(self.precision == "fp16"),
        }
        if _CUDA not in self._ort.get_available_providers():
            raise _no_cuda("this build has no CUDA provider")
        options = _quiet_options()
        # The host only computes shapes. By default each session starts a thread for every core.
        options.intra_op_num_threads = 1
        try:
            session = self._ort.InferenceSession(
                self._graphs[role], options, [(_CUDA, settings)], enable_fallback=0
            )
        except Exception as error:
            raise _no_cuda(first_line(error)) from error
        if session.get_providers()[0] != _CUDA:  # it logs the reason, and takes the CPU unasked
            raise _no_cuda("its own message above names the missing library")
        return session


def _no_cuda(reason: str) -> JnnError:
    return JnnError(f"ONNX Runtime could not start CUDA ({reason})", install_hint("ort-cuda"))


def _quiet_options() -> "SessionOptions":
    options = import_onnxruntime().SessionOptions()
    options.log_severity_level = 3  # errors only
    return options
