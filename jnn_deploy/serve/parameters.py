"""What the routes take. Search and query options are derived from the models in `options/`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, cast

from pydantic import BaseModel, ConfigDict, Field, create_model

from jnn_deploy.options.model import Option, declared, offered
from jnn_deploy.options.query import QueryKeywords, QueryOptions
from jnn_deploy.options.search import Search
from jnn_deploy.options.values import Box, BoxList, Descriptions, Number, OneOf, Switch, Values

LONGEST_NAME = 200  # characters
_MOST_BOXES = 256  # of one parameter
_MOST_DESCRIPTIONS = 64
_MOST_INDEXED_BOXES = 32
_MOST_MATCHES = 1000

BoxText = Annotated[str, Field(pattern=r"^-?[0-9.]+(,-?[0-9.]+){3}$", examples=["0,0,200,80"])]
# The id of a picture in the index, and a box in it.
IndexedBoxText = Annotated[
    str, Field(pattern=r"^[0-9]{1,15}:-?[0-9.]+(,-?[0-9.]+){3}$", examples=["7:0,0,200,80"])
]

Side = Annotated[int, Field(ge=16, le=8192, description="The most pixels on its longer side.")]


class Strict(BaseModel):
    """A misspelt name is refused, and not ignored."""

    model_config = ConfigDict(extra="forbid")


def box_from_text(text: str) -> list[float]:
    """Its parts stay text: whoever takes a box parses them, and names the parameter if it fails."""
    return cast(list[float], text.split(","))


def _annotation(values: Values) -> Any:
    """The pydantic type that allows just these values."""
    if isinstance(values, Number):
        number = int if values.whole else float
        if values.excludes_least:
            return Annotated[number, Field(gt=values.least, le=values.most)]
        return Annotated[number, Field(ge=values.least, le=values.most)]
    if isinstance(values, Switch):
        return bool
    if isinstance(values, OneOf):
        return Literal[values.choices]
    if isinstance(values, Box):
        return BoxText
    if isinstance(values, BoxList):
        return Annotated[list[BoxText], Field(max_length=_MOST_BOXES)]
    assert isinstance(values, Descriptions)
    return Annotated[list[str], Field(max_length=_MOST_DESCRIPTIONS)]


def _model_of(options: Mapping[str, Option], *, may_be_unset: bool) -> type[Strict]:
    """With `may_be_unset`, a parameter that is left out is None or an empty list."""
    fields: dict[str, Any] = {}
    for name, option in options.items():
        annotation = _annotation(option.values)
        default = option.default
        if isinstance(option.values, (BoxList, Descriptions)):
            default = []
        elif may_be_unset or default is None:
            annotation = annotation | None
            default = None
        fields[name] = (annotation, Field(default, description=option.help))
    return create_model("Options", __base__=Strict, **fields)


# A query has a threshold of its own, which is declared with the search's.
_QUERY_OPTIONS = {"conf": declared(Search)["conf"], **offered(QueryOptions)}
_CHANGEABLE = {name: option for name, option in _QUERY_OPTIONS.items() if name != "words"}


class DetectParameters(_model_of(offered(Search), may_be_unset=True)):  # type: ignore[misc]
    query: list[str] = Field([], description="Those to look for. Default: all.")

    def options(self) -> dict[str, object]:
        """The search options that the request gave."""
        given = self.model_dump(exclude={"query"}, exclude_defaults=True)
        for name, value in given.items():
            values = declared(Search)[name].values
            if isinstance(values, Box):
                given[name] = box_from_text(value)
            elif isinstance(values, BoxList):
                given[name] = [box_from_text(text) for text in value]
        return given


class QueryParameters(_model_of(_QUERY_OPTIONS, may_be_unset=True)):  # type: ignore[misc]
    box: BoxText | None = Field(None, description="Cuts the example out of the picture.")
    add: bool = Field(False, description="Add to the query of this name, and do not replace it.")

    def options(self) -> QueryKeywords:
        """The query options that the request gave."""
        return self.model_dump(include=set(offered(QueryOptions)), exclude_defaults=True)


class QueryChanges(_model_of(_CHANGEABLE, may_be_unset=False)):  # type: ignore[misc]
    remove_picture: int | None = Field(None, ge=0, description="Its number, counted from 0.")
    remove_words: int | None = Field(None, ge=0, description="The number of a description.")
    remove_unlike: int | None = Field(None, ge=0, description="The number of a negative example.")

    def settings(self) -> dict[str, Any]:
        """Those that the request gave."""
        return self.model_dump(include=set(_CHANGEABLE), exclude_unset=True)


class CountParameters(Strict):
    box: list[BoxText] = Field([], max_length=_MOST_BOXES, description="Around one of the objects.")
    query: str | None = Field(None, description="A stored query, in place of a box.")
    added: list[BoxText] = Field(
        [], max_length=_MOST_BOXES, description="Objects that were missed."
    )
    unlike: list[BoxText] = Field(
        [], max_length=_MOST_BOXES, description="What is not one of them."
    )
    name: str = Field("thing", min_length=1, max_length=LONGEST_NAME)
    match: Literal["appearance", "kind"] | None = None


class IndexParameters(Strict):
    words: str | None = Field(None, description="A description of the object.")
    box: BoxText | None = Field(None, description="Cuts the example out of the body.")
    query: str | None = Field(None, description="A stored query.")
    like: list[IndexedBoxText] = Field([], max_length=_MOST_INDEXED_BOXES, description="Examples.")
    unlike: list[IndexedBoxText] = Field(
        [], max_length=_MOST_INDEXED_BOXES, description="What it is not."
    )
    match: Literal["kind", "instance"] | None = Field(
        None, description="Default: kind, or instance for a stored query that has that."
    )
    top: int = Field(50, ge=1, le=_MOST_MATCHES)
    conf: float | None = Field(None, ge=0, le=1, description="Give no match that scores less.")


class IndexedPictureParameters(Strict):
    side: Side = 1600


class SnapshotParameters(Strict):
    plain: bool = Field(False, description="With nothing drawn, and the boxes in a header.")
    side: Side | None = None


# To suggest one in place of a misspelt name.
NAMES = sorted(
    {
        name
        for model in (
            DetectParameters,
            QueryParameters,
            QueryChanges,
            CountParameters,
            IndexParameters,
            IndexedPictureParameters,
            SnapshotParameters,
        )
        for name in model.model_fields
    }
)

# The routes read their bodies themselves, so /openapi.json has to be told of them.
_BYTES = {"type": "string", "format": "binary"}
_FILES = {"type": "array", "items": _BYTES}
_QUERY_FORM = {
    "picture": _FILES,
    "unlike": _FILES,
    **{name: {"type": "string"} for name in QueryParameters.model_fields},
}
PICTURE_BODY = {
    "requestBody": {"required": True, "content": {"application/octet-stream": {"schema": _BYTES}}}
}
OPTIONAL_PICTURE_BODY = {"requestBody": {**PICTURE_BODY["requestBody"], "required": False}}
QUERY_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BYTES},
            "multipart/form-data": {"schema": {"type": "object", "properties": _QUERY_FORM}},
        },
    }
}
