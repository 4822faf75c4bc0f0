"""The file of decisions that the review page saves."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from jnn_deploy._support.files import read_text
from jnn_deploy._support.names import canonical
from jnn_deploy.errors import JnnError
from jnn_deploy.events.regions import Line, Regions, Zone
from jnn_deploy.report.records import Coordinate

FORMAT = 4
Seconds = Annotated[float, msgspec.Meta(ge=0)]


class PlacedBox(msgspec.Struct):
    """A query's box in one frame of one source."""

    source: str
    frame: int
    query: str
    xyxy: tuple[Coordinate, Coordinate, Coordinate, Coordinate]

    def __post_init__(self) -> None:
        self.query = canonical(self.query)


class Verdict(PlacedBox):
    """It is on the whole card that holds this box. If right or moved, that counts at any score."""

    verdict: Literal["right", "wrong", "moved"]
    to: str | None = None  # the query that it was moved to

    def __post_init__(self) -> None:
        super().__post_init__()
        self.to = self.to and canonical(self.to)


class Decisions(msgspec.Struct, forbid_unknown_fields=True):
    format: int = FORMAT
    bridge: Seconds = 0.0
    min_seconds: Seconds = 0.0
    thresholds: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]] = {}
    verdicts: list[Verdict] = msgspec.field(name="finds", default_factory=list)
    linking: Seconds | None = None  # the bridge that made the page's cards, if it is another
    # These three are from format 4 on.
    added: list[PlacedBox] = []  # objects that the search missed
    lines: dict[str, Line] = {}
    zones: dict[str, Zone] = {}

    def __post_init__(self) -> None:
        self.thresholds = {canonical(name): conf for name, conf in self.thresholds.items()}

    def regions_with(self, flagged: Regions) -> Regions:
        """A flag replaces the saved line or zone of its name."""
        names = {*flagged.lines, *flagged.zones}
        lines = {name: line for name, line in self.lines.items() if name not in names}
        zones = {name: zone for name, zone in self.zones.items() if name not in names}
        return Regions({**lines, **flagged.lines}, {**zones, **flagged.zones})


class _AnyFormat(msgspec.Struct):
    format: int = FORMAT


def read_decisions(path: Path) -> Decisions:
    kind = "decisions saved from a report's page"
    text = read_text(path, kind)
    try:
        if msgspec.json.decode(text, type=_AnyFormat).format > FORMAT:
            raise JnnError(f"{path} is from a newer jnn-deploy", "upgrade to open it")
        return msgspec.json.decode(text, type=Decisions)
    except (msgspec.DecodeError, RecursionError) as error:
        raise JnnError(f"{path} holds no decisions ({error})", f"give {kind}") from error
