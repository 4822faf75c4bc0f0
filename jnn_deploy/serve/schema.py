"""What the routes take and give, for validation and for /openapi.json."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from jnn_deploy.methods.options import LEAST_SIZE, LEAST_TILE

Fraction = Annotated[float | None, Field(ge=0, le=1)]
Size = Annotated[float | None, Field(ge=LEAST_SIZE, le=100_000)]
BoxText = Annotated[str, Field(pattern=r"^-?[0-9.]+(,-?[0-9.]+){3}$", examples=["0,0,200,80"])]


class DetectParameters(BaseModel):
    model_config = ConfigDict(extra="forbid")
    query: list[str] = Field([], description="Those to look for. Default: all.")
    conf: Fraction = None
    iou: Fraction = None
    roi: BoxText | None = None
    ignore: list[BoxText] = Field([], max_length=256)
    tile: Annotated[int | None, Field(ge=LEAST_TILE)] = None
    exclusive: bool | None = None
    min_size: Size = None
    max_size: Size = None
    max_det: Annotated[int | None, Field(ge=1)] = None
    refine: bool | None = None

    def options(self) -> dict[str, Any]:
        given = self.model_dump(exclude={"query"}, exclude_defaults=True)
        given |= {"roi": self.roi.split(",")} if self.roi else {}
        return given | ({"ignore": [box.split(",") for box in self.ignore]} if self.ignore else {})


class QueryParameters(BaseModel):
    model_config = ConfigDict(extra="forbid")
    conf: Fraction = None
    rotation: Annotated[float | None, Field(ge=0, le=180)] = None
    box: BoxText | None = Field(None, description="Cuts the example out of the picture.")


class QueryFacts(BaseModel):
    name: str
    examples: int
    unlike: int
    conf: float | None
    rotation: float


class Detection(BaseModel):
    query: str
    confidence: float
    xyxy: list[float]
    angle: float
    corners: list[list[float]]
    mirrored: bool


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


class Error(BaseModel):
    cause: str
    fix: str


ERRORS: dict[int | str, Any] = {
    status: {"model": Error} for status in (400, 401, 403, 404, 408, 413, 422, 503)
}
_BYTES = {"type": "string", "format": "binary"}
_FILES = {"type": "array", "items": _BYTES}
_FORM = {"picture": _FILES, "unlike": _FILES} | {
    name: {"type": "string"} for name in QueryParameters.model_fields
}
PICTURE_BODY: dict[str, Any] = {
    "requestBody": {"required": True, "content": {"application/octet-stream": {"schema": _BYTES}}}
}
QUERY_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BYTES},
            "multipart/form-data": {"schema": {"type": "object", "properties": _FORM}},
        },
    }
}
