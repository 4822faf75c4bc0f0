"""Find an object in images and live video from one example picture."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jnn_deploy.detections import Detections
    from jnn_deploy.detector import Detector
    from jnn_deploy.errors import JnnError
    from jnn_deploy.export.own.api import export_model
    from jnn_deploy.gallery import Gallery
    from jnn_deploy.imaging.frames import NV12
    from jnn_deploy.index.archive import Index
    from jnn_deploy.query import Query
    from jnn_deploy.recognizer import Recognizer

__all__ = [
    "NV12",
    "Detections",
    "Detector",
    "Gallery",
    "Index",
    "JnnError",
    "Query",
    "Recognizer",
    "export_model",
]
_MODULES = {
    "NV12": "imaging.frames",
    "Detections": "detections",
    "Detector": "detector",
    "Gallery": "gallery",
    "Index": "index.archive",
    "JnnError": "errors",
    "Query": "query",
    "Recognizer": "recognizer",
    "export_model": "export.own.api",
}


def __getattr__(name: str) -> Callable[..., object]:
    """Each class or function is imported on first use, so that --help loads nothing heavy."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"jnn_deploy.{_MODULES[name]}")
    return getattr(module, name)
