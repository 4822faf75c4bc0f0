"""The options of a query: how it is matched, and how its object may differ from the examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from jnn_deploy.options.model import option
from jnn_deploy.options.values import Descriptions, Number, OneOf, Switch


@dataclass(frozen=True, eq=False, kw_only=True)
class QueryOptions:
    """`Query` inherits these fields. To be saved, one also needs a place in query/stored.py."""

    match: str = option(
        "appearance",
        OneOf(("appearance", "kind", "instance")),
        "Find what looks like the example, any object of its kind, or that particular object.",
        per_query=True,
    )
    words: tuple[str, ...] = option(
        (),
        Descriptions(),
        "A description in English, matched by kind. Its query may have pictures too.",
        flag="--text",
        metavar="[NAME=]WORDS",
    )
    turns: int = option(
        1,
        Number(1, 24, whole=True),
        "The object may be at any of this many evenly spaced angles: 4 for quarter turns.",
    )
    mirror: bool = option(False, Switch(), "The object may be mirrored.")
    colour: str = option(
        "similar",
        OneOf(("similar", "same", "any")),
        "How closely the object's colours must match the example's.",
    )
    rotation: float = option(
        0.0,
        Number(0, 180, unit="degrees"),
        "How far the object may be turned, either way. Without it, about 15 degrees.",
        metavar="DEGREES",
    )


class QueryKeywords(TypedDict, total=False):
    """What an editor shows for `**options`. A test holds it equal to `QueryOptions`.

    None leaves an option as the query has it.
    """

    match: str | None
    words: str | Sequence[str] | None
    turns: int | None
    mirror: bool | None
    colour: str | None
    rotation: float | None
