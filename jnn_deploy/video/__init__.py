"""Sources, the pipeline and sinks. Its public names are imported on first use."""

import importlib
from typing import Any

_HOMES = {
    "Counters": "stream",
    "JsonLines": "sinks",
    "Result": "shots",
    "Source": "sources",
    "Stream": "stream",
    "Summary": "summary",
    "VideoWriter": "writer",
}
__all__ = ["Counters", "JsonLines", "Result", "Source", "Stream", "Summary", "VideoWriter"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
