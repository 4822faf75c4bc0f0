"""How a dataclass declares its options, and the checks that follow from the declarations."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, TypeVar

from jnn_deploy.errors import JnnError
from jnn_deploy.options.values import Values

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    default: object
    values: Values
    help: str
    flag: str | None
    metavar: str | None
    per_query: bool
    python_only: bool


def option(
    default: T,
    values: Values,
    help: str,
    *,
    flag: str | None = None,
    metavar: str | None = None,
    per_query: bool = False,
    python_only: bool = False,
) -> T:
    """A dataclass field that is also a flag and a route's parameter, unless it is `python_only`.

    The flag is the field's name with dashes, unless `flag` gives another. `metavar` stands for its
    value in --help. A flag that is `per_query` also takes NAME=VALUE, for the query of that name.
    """
    declaration = Option(
        default=default,
        values=values,
        help=help,
        flag=flag,
        metavar=metavar,
        per_query=per_query,
        python_only=python_only,
    )
    return field(default=default, metadata={"option": declaration})


@cache
def declared(model: type) -> Mapping[str, Option]:
    """A model's options by name, in the order of its fields."""
    return {
        each.name: each.metadata["option"] for each in fields(model) if "option" in each.metadata
    }


def offered(model: type) -> Mapping[str, Option]:
    """The options that commands and routes take."""
    return {name: each for name, each in declared(model).items() if not each.python_only}


def checked(
    model: type, given: Mapping[str, object], also_known: Sequence[str] = ()
) -> dict[str, Any]:
    """What a user gave, as keyword arguments for the model. A value of None is left out.

    The suggestion for a misspelt name may also come from `also_known`.
    """
    options = declared(model)
    check_names(given, [*options, *also_known])
    return {
        name: options[name].values.checked(value, name)
        for name, value in given.items()
        if value is not None
    }


def as_keywords(options: object) -> dict[str, Any]:
    """The options of a model's instance that differ from their defaults."""
    model: type = type(options)
    return {
        name: getattr(options, name)
        for name, each in declared(model).items()
        if getattr(options, name) != each.default
    }


def check_names(given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise JnnError(f"there is no option {name!r}", _suggestion(name, known))


def _suggestion(name: str, known: Sequence[str]) -> str:
    if "shold" in name:  # "threshold", however it is spelt, is what other detectors call `conf`
        return "did you mean conf?"
    if name == "text" and "words" in known:  # its flag is --text
        return "did you mean words?"
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    if nearest:
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(known)}"
