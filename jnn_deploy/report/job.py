"""What jnn-report was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jnn_deploy.events.regions import Regions
from jnn_deploy.query import Query


@dataclass(frozen=True)
class Reporting:
    results: Sequence[Path]
    out: Path
    media: Path | None = None
    min_seconds: float | None = None
    bridge: float | None = None
    conf: Mapping[str | None, float] = field(default_factory=dict)  # None stands for every query
    decisions: Path | None = None
    teach: Sequence[Query] = ()
    into: Path | None = None
    crops: bool = False
    coco: bool = False
    yolo: bool = False
    marked: bool = False
    clips: bool = False
    pad: float = 0.0  # seconds before and after an appearance, in its clip
    force: bool = False
    inputs: Sequence[Path] = ()  # further files that must not be replaced
    regions: Regions = field(default_factory=Regions)
    queries: Sequence[Query] = ()  # shown on the page, and rivals in teaching
    model: Path | None = None  # to teach with, in place of the one that the results name
