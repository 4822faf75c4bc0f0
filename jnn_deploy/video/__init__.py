"""Sources, the pipeline and sinks. Its public names are imported on first use."""

import importlib
from typing import Any

_HOMES = {
    "Counters": "stream",
    "Event": "events.event",
    "EventSink": "video.event_sink",
    "Events": "events.watching",
    "JsonLines": "video.sinks",
    "Line": "events.places",
    "Result": "video.shots",
    "Source": "video.sources",
    "Stream": "stream",
    "Summary": "report.summary",
    "VideoWriter": "video.writer",
    "Zone": "events.places",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"jnn_deploy.{_HOMES[name]}"), name)
