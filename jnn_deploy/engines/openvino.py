"""OpenVINO on the CPU: the fast back end for BF16 and INT8."""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jnn_deploy._support import files
from jnn_deploy._support.machine import cpu_features, cpu_name
from jnn_deploy._support.telemetry import import_openvino
from jnn_deploy.bundle import Bundle
from jnn_deploy.engines.base import CpuBackend
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.postprocess import Floats

_KEPT_BYTES = 256 << 20  # of graph files, over the compiled models that are kept


class OpenVino(CpuBackend):
    """It is faster on fixed shapes, so a graph is compiled, and cached, for each that it meets."""

    name = "openvino"

    def __init__(self, bundle: Bundle, precision: str, threads: int) -> None:
        api = import_openvino()
        self._core, self._bundle, self.version = api.Core(), bundle, api.__version__.split("-")[0]
        self.manifest, self.precision, self.threads = bundle.manifest, precision, threads
        self._floats = precision
        if precision == "int8":  # for the layers that are not quantised
            self._floats = "bf16" if "bf16" in precisions() else "fp32"
        self._compiled: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        for role in self.manifest.roles:
            bundle.graph_file(role, precision)

    @classmethod
    def forms(cls, bundle: Bundle, precision: str) -> list[dict[str, Any]]:
        if precision not in precisions():
            raise JnnError(f"this CPU has no {precision} arithmetic")
        return [{}]

    def run(self, role: str, feeds: Mapping[str, Any]) -> list[Floats]:
        key = role, tuple(x.shape for x in feeds.values())
        if key not in self._compiled:
            size = self._bundle.graph_bytes(role, self.precision)
            kept = self._compiled
            while len(kept) > 3 and size + sum(n for _, n in kept.values()) > _KEPT_BYTES:
                kept.popitem(last=False)
            kept[key] = self._compile(role, feeds).create_infer_request(), size
        self._compiled.move_to_end(key)
        return list(self._compiled[key][0].infer(dict(feeds), share_inputs=True).to_tuple())

    def _compile(self, role: str, feeds: Mapping[str, Any]) -> Any:
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32"
            if role == "query"
            else self._floats.replace("fp", "f"),
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        shapes = {name: list(x.shape) for name, x in feeds.items()}
        network = self._bundle.identity(self.precision), role, shapes
        path = files.cache_path(
            "openvino", self.version, cpu_name(), cpu_features(), network, config
        )
        with suppress(OSError, RuntimeError):
            return self._core.import_model(path.read_bytes(), "CPU", config)
        model = self._core.read_model(self._bundle.graph_file(role, self.precision))
        model.reshape(shapes)
        compiled = self._core.compile_model(model, "CPU", config)
        files.keep_in_cache(path, compiled.export_model().getbuffer())
        return compiled


def precisions() -> list[str]:
    """Those in hardware. Asked for one that the CPU lacks, OpenVINO emulates it or takes FP32."""
    listed = import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ["fp32", "int8", *(name.lower() for name in ("BF16", "FP16") if name in listed)]
