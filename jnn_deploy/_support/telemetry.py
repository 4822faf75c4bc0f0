"""Imports of the libraries that report usage to their makers, with that reporting stopped."""

import os
import sys
from typing import Any

from jnn_deploy.errors import require


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Windows reports through the system instead
    return onnxruntime


def import_openvino() -> Any:
    """Its import sends an event, unless its reporting package seems not to be installed."""
    modules: dict[str, Any] = sys.modules
    hide = "openvino_telemetry" not in modules
    if hide:
        modules["openvino_telemetry"] = None
    try:
        return require("openvino", "openvino", "The OpenVINO back end")
    finally:
        if hide:
            modules.pop("openvino_telemetry", None)


def import_ray() -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    return require("ray", "ray", "--ray")
