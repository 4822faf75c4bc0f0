"""The back ends. Adding one takes a file and a row here."""

import importlib
from typing import Any, NamedTuple


class Row(NamedTuple):
    package: str  # whose version identifies it
    cpu: str | None  # the classes in engines/<name>.py
    gpu: str | None


BACKENDS = {  # in order of preference on a GPU
    "tensorrt": Row("tensorrt", None, "TensorRtBackend"),
    "onnxruntime": Row("onnxruntime", "OnnxRuntime", "OnnxRuntimeCuda"),
    "openvino": Row("openvino", "OpenVino", None),
    "torch": Row("torch", "Torch", "TorchCuda"),
}
PRECISIONS = ("fp32", "fp16", "bf16", "int8")


def backend_class(name: str, on_gpu: bool) -> Any:
    """None if it does not run there. Only now is its file imported."""
    chosen = BACKENDS[name].gpu if on_gpu else BACKENDS[name].cpu
    return chosen and getattr(importlib.import_module(f"{__name__}.{name}"), chosen)
