"""What the routes give, and a camera's lines and zones, which they also take."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field, model_validator

from jnn_deploy.events.regions import MAX_POINTS, Line, Point, Region, Regions, Zone
from jnn_deploy.serve.parameters import LONGEST_NAME, Strict

Outline = Annotated[list[Point], Field(max_length=MAX_POINTS)]
RegionName = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
_MOST_REGIONS = 64  # lines, and as many zones, of one camera


class DrawnZone(Strict):
    points: Outline
    dwell: float | None = None


class DrawnRegions(Strict):
    lines: dict[RegionName, tuple[Point, Point]] = Field({}, max_length=_MOST_REGIONS)
    zones: dict[RegionName, DrawnZone] = Field({}, max_length=_MOST_REGIONS)

    @classmethod
    def of(cls, regions: Mapping[str, Region]) -> "DrawnRegions":
        lines = {}
        zones = {}
        for name, region in regions.items():
            if isinstance(region, Line):
                lines[name] = (region.start, region.end)
            else:
                zones[name] = DrawnZone(points=list(region.points), dwell=region.dwell)
        return cls.model_construct(lines=lines, zones=zones)

    def regions(self) -> Regions:
        return Regions(
            lines={name: Line(start, end) for name, (start, end) in self.lines.items()},
            zones={name: Zone(zone.points, zone.dwell) for name, zone in self.zones.items()},
        )


class RegionChange(Strict):
    """The line or zone that is to have this name. With both null, the name is removed."""

    name: RegionName
    line: tuple[Point, Point] | None = None
    zone: DrawnZone | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> "RegionChange":
        if self.line and self.zone:
            raise ValueError("give a line or a zone, and not both")
        if not self.model_fields_set & {"line", "zone"}:
            raise ValueError("give a line or a zone, or null for either to remove it")
        return self

    def applied(self, drawn: DrawnRegions) -> DrawnRegions:
        lines = {name: line for name, line in drawn.lines.items() if name != self.name}
        zones = {name: zone for name, zone in drawn.zones.items() if name != self.name}
        if self.line:
            lines[self.name] = self.line
        if self.zone:
            zones[self.name] = self.zone
        return DrawnRegions(lines=lines, zones=zones)


REGION_KEYS = [*DrawnRegions.model_fields, *DrawnZone.model_fields]
REGION_CHANGE_KEYS = [*RegionChange.model_fields, *DrawnZone.model_fields]


class SourceFacts(BaseModel):
    name: str
    state: str = Field(description="online, offline, ended, or why it failed")
    width: int | None
    height: int | None
    frames: int
    dropped: int
    searches: int
    reconnections: int
    behind: bool = Field(description="The server cannot keep up with it, and may miss objects.")
    places: DrawnRegions
    fixed_places: DrawnRegions = Field(description="Those of --line and --zone.")
    totals: dict[str, dict[str, int]]


class QueryFacts(BaseModel):
    name: str
    examples: int
    unlike: int
    conf: float | None
    rotation: float
    match: str
    words: list[str]
    turns: int
    mirror: bool
    colour: str
    version: str = Field(description="It changes whenever the query does.")
    searched: bool = Field(description="False if it is kept, but cannot be searched for.")
    most_like: list[list[str]] = Field(description="What each example by kind was taken for.")
    warnings: list[str]


class Detection(BaseModel):
    query: str
    confidence: float
    xyxy: list[float]
    angle: float
    corners: list[list[float]]
    mirrored: bool


class Candidate(BaseModel):
    confidence: float
    xyxy: list[float]


class Record(BaseModel):
    """As a line of jnn-detect --jsonl."""

    source: str
    frame: int
    time: float
    width: int
    height: int
    detections: list[Detection]
    duration: float
    searched: bool
    queries: dict[str, float]
    warnings: list[str] = Field([], description="Present only if there are any.")
    nearest: dict[str, Candidate] = Field(
        {}, description="The best candidate of each query that found nothing, if any came near."
    )


class Count(Record):
    count: int
    doubtful: int


class IndexMatch(Record):
    id: int = Field(description="Of its picture, for /index/pictures, like and unlike.")
    rank: int
    below_threshold: bool
    times: list[tuple[float, float]] = Field([], description="In a clip, its spans in seconds.")


class IndexMatches(BaseModel):
    pictures: int = Field(description="How many the index holds.")
    matches: list[IndexMatch]
    warnings: list[str]


class Error(BaseModel):
    cause: str
    fix: str


ERRORS: dict[int | str, Any] = {
    status: {"model": Error} for status in (400, 401, 403, 404, 408, 409, 412, 413, 422, 503)
}


def responses_with(*media_types: str) -> dict[int | str, Any]:
    """For /openapi.json: the errors, and a success that is not JSON."""
    return {**ERRORS, 200: {"content": {media_type: {} for media_type in media_types}}}
