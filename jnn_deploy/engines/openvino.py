"""OpenVINO on the CPU: the fast back end for BF16 and INT8."""

import shutil
import tempfile
import weakref
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from jnn_deploy._support import cache, files
from jnn_deploy._support.machine import cpu_features, cpu_name
from jnn_deploy._support.telemetry import import_openvino
from jnn_deploy.bundle import Bundle
from jnn_deploy.engines.base import CpuBackend
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.rows import Floats

_KEPT_BYTES = 256 << 20  # of graph files, over the compiled models that are kept


def _nameless_copy(path: Path) -> IO[bytes]:
    with path.open("rb") as source, files.writing(Path(tempfile.gettempdir())), ExitStack() as undo:
        copy = undo.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(source, copy)
        copy.flush()
        undo.pop_all()
    return copy


class OpenVino(CpuBackend):
    """It is faster on fixed shapes, so a graph is compiled, and cached, for each that it meets.

    The finder's shapes follow the frame and what is in it, so its graphs are compiled once, open.
    """

    name = "openvino"

    def __init__(self, bundle: Bundle, precision: str, threads: int) -> None:
        api = import_openvino()
        self._core, self._bundle, self.version = api.Core(), bundle, api.__version__.split("-")[0]
        self.manifest, self.precision, self.threads = bundle.manifest, precision, threads
        self._floats = precision
        if precision == "int8":  # for the layers that are not quantised
            self._floats = "bf16" if "bf16" in precisions() else "fp32"
        self._compiled: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        # Compiling comes later, when the bundle may have been replaced: keep nameless copies.
        self._copies: dict[str, IO[bytes]] = {}
        for name in bundle.names(precision):
            self._copies[name] = _nameless_copy(bundle.file(name))
            weakref.finalize(self, self._copies[name].close)

    @classmethod
    def forms(cls, bundle: Bundle, precision: str) -> list[dict[str, Any]]:
        if precision not in precisions():
            raise JnnError(f"this CPU has no {precision} arithmetic")
        return [{}]

    def run(self, role: str, feeds: Mapping[str, Any]) -> list[Floats]:
        shapes = {} if self.manifest.finder else {name: list(x.shape) for name, x in feeds.items()}
        key, kept = (role, repr(shapes)), self._compiled
        if key not in kept:
            size = self._copies[self.manifest.graph(role, self.precision).file].seek(0, 2)
            while (
                shapes and len(kept) > 3 and size + sum(n for _, n in kept.values()) > _KEPT_BYTES
            ):
                kept.popitem(last=False)
            kept[key] = self._compile(role, shapes).create_infer_request(), size
        kept.move_to_end(key)
        return list(kept[key][0].infer(dict(feeds), share_inputs=True).to_tuple())

    def _compile(self, role: str, shapes: dict[str, list[int]]) -> Any:
        floats = self._floats if role in self.manifest.heavy_roles else "fp32"
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": floats.replace("fp", "f"),
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        network = self._bundle.identity(self.precision), role, shapes
        path = cache.path_for("openvino", self.version, cpu_name(), cpu_features(), network, config)
        if content := cache.read(path):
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
        if not described.weights:
            return content
        from jnn_deploy.optimize import graph

        return graph.parse(content, self._content).SerializeToString()

    def _content(self, name: str) -> bytes:
        self._copies[name].seek(0)
        return self._copies[name].read()


def precisions() -> list[str]:
    """Those in hardware. Asked for one that the CPU lacks, OpenVINO emulates it or takes FP32."""
    listed = import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ["fp32", "int8", *(name.lower() for name in ("BF16", "FP16") if name in listed)]
