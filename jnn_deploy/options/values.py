"""What values an option may have. `checked` gives a user's value in its plain form, or raises."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, cast

from jnn_deploy._support.names import canonical, encodable, is_text
from jnn_deploy.errors import JnnError
from jnn_deploy.options.pages import PageRanges

if TYPE_CHECKING:
    from jnn_deploy.imaging.views import Rect


@dataclass(frozen=True)
class Number:
    least: float = 0
    most: float | None = None
    whole: bool = False
    unit: str | None = None  # in the plural, such as "pixels"
    excludes_least: bool = False
    allows_infinity: bool = False

    def checked(self, value: object, name: str) -> float:
        if not self._allows(value):
            raise JnnError(f"{name} must be {self._description}, not {value!r}")
        number = cast(float, value)
        return int(number) if self.whole else float(number)

    def _allows(self, value: object) -> bool:
        if isinstance(value, bool) or (self.whole and not isinstance(value, Integral)):
            return False
        number = cast(float, value)  # or a scalar of NumPy or torch, which compares like one
        most = math.inf if self.most is None else self.most
        try:
            if not self.least <= number <= most:
                return False
        except (TypeError, ValueError):
            return False
        if self.excludes_least and number == self.least:
            return False
        return self.allows_infinity or number != math.inf

    @property
    def _description(self) -> str:
        noun = "a whole number" if self.whole else "a number"
        if self.unit:
            noun += f" of {self.unit}"
        if self.most is not None:
            return f"{noun} from {self.least} to {self.most}"
        if self.excludes_least:
            return f"{noun} above {self.least}"
        return f"{noun} from {self.least} up"


@dataclass(frozen=True)
class Switch:
    """On or off."""

    def checked(self, value: object, name: str) -> bool:
        if isinstance(value, str):  # "no" would count as true
            raise JnnError(f"{name} must be True or False, not {value!r}")
        return bool(value)


@dataclass(frozen=True)
class OneOf:
    choices: tuple[str, ...]

    def checked(self, value: object, name: str) -> str:
        if not (isinstance(value, str) and value in self.choices):
            *others, last = map(repr, self.choices)
            raise JnnError(f"{name} must be {', '.join(others)} or {last}, not {value!r}")
        return value


@dataclass(frozen=True)
class Box:
    """x1, y1, x2, y2, rounded to pixels."""

    def checked(self, value: object, name: str) -> "Rect":
        from jnn_deploy.imaging.views import as_rect  # it loads NumPy

        return as_rect(cast(Sequence[float], value), name)


@dataclass(frozen=True)
class BoxList:
    """A list of boxes, or one box alone."""

    def checked(self, value: object, name: str) -> "tuple[Rect, ...]":
        try:
            boxes = list(cast(Iterable[object], value))
        except TypeError:
            raise JnnError(
                f"{name} must be a list of boxes, each x1, y1, x2, y2, not {value!r}"
            ) from None
        if boxes and isinstance(boxes[0], Real):
            boxes = [boxes]
        return tuple(Box().checked(box, name) for box in boxes)


@dataclass(frozen=True)
class Descriptions:
    """A list of short texts, or one alone."""

    def checked(self, value: object, name: str) -> tuple[str, ...]:
        texts = value if isinstance(value, (list, tuple)) else [value]
        descriptions = []
        for text in texts:
            if not (isinstance(text, str) and text.strip()):
                raise JnnError(f"a description must be a few words, not {value!r}")
            if not is_text(text):
                raise JnnError(
                    f"the description {encodable(text)!r} has bytes that are not UTF-8",
                    "type it again, or save the script that holds it as UTF-8",
                )
            descriptions.append(canonical(" ".join(text.split())))
        return tuple(descriptions)


Values = Number | Switch | OneOf | Box | BoxList | Descriptions | PageRanges

FRACTION = Number(0, 1)
COUNT = Number(1, whole=True)
SECONDS = Number(0, unit="seconds")
