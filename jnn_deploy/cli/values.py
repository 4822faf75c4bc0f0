"""The types of the flags' values."""

import os
from collections.abc import Callable
from pathlib import Path

import click

from jnn_deploy._support.names import canonical, on_disk

FRACTION = click.FloatRange(0, 1)
STDOUT = Path("-")
BOX_METAVAR = "X1,Y1,X2,Y2"
_LARGEST_FRAME_SIDE = 8192


class _Path(click.Path):
    """An existing file is found however the accents of its name were typed."""

    def convert(  # type: ignore[override]
        self,
        value: str | os.PathLike[str],
        param: click.Parameter | None,
        ctx: click.Context | None,
    ) -> Path:
        return on_disk(Path(os.fsdecode(super().convert(value, param, ctx))))


PATH = _Path(readable=False)


class ModelPath(click.Path):
    """A model's path, or a name such as `kinds`. It gives None for `shipped`."""

    def __init__(self) -> None:
        super().__init__(readable=False)

    def convert(  # type: ignore[override]
        self,
        value: str | os.PathLike[str],
        param: click.Parameter | None,
        ctx: click.Context | None,
    ) -> Path | None:
        from jnn_deploy.bundle import model_path

        return model_path(PATH.convert(value, param, ctx))


class RecognizerPath(ModelPath):
    """None would stand for the default recognizer, so `shipped` gives that detector's path."""

    def convert(  # type: ignore[override]
        self,
        value: str | os.PathLike[str],
        param: click.Parameter | None,
        ctx: click.Context | None,
    ) -> Path:
        from jnn_deploy.bundle.named import SHIPPED

        return super().convert(value, param, ctx) or SHIPPED


class Numbers(click.ParamType):
    """Such as 1,2,4. With a `group` over 1, it gives lists of that many."""

    name = "N,N,..."

    def __init__(self, parse: Callable[[str], float] = int, group: int = 1) -> None:
        self._parse = parse
        self._group = group

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[float] | list[list[float]]:
        try:
            numbers = [self._parse(part) for part in value.replace(",", " ").split()]
        except ValueError:
            self.fail(f"{value!r} is not numbers with commas between them.", param, ctx)
        group = self._group
        if not numbers or len(numbers) % group:
            self.fail(f"{value!r} must hold numbers in groups of {group}.", param, ctx)
        if group == 1:
            return numbers
        return [numbers[start : start + group] for start in range(0, len(numbers), group)]


class Sides(click.ParamType):
    """WxH, or one number for a square."""

    name = "WxH"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, int]:
        sides = value.lower().split("x")
        if len(sides) > 2 or not all(side.isdecimal() for side in sides):
            self.fail(f"write {value!r} as 416x416, width first.", param, ctx)
        return int(sides[0]), int(sides[-1])


class FrameSize(click.ParamType):
    name = "WxH"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, int]:
        width, _, height = value.lower().partition("x")
        for side in (width, height):
            if not (side.isdecimal() and 0 < int(side) <= _LARGEST_FRAME_SIDE):
                self.fail(
                    f"write it as 1920x1080, with sides up to {_LARGEST_FRAME_SIDE}.", param, ctx
                )
        return int(width), int(height)


class PerQuery(click.ParamType):
    """VALUE or NAME=VALUE. It gives the query's name, or None, and the value."""

    name = "[NAME=]VALUE"

    def __init__(self, value_type: click.ParamType) -> None:
        self._value_type = value_type

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str | None, object]:
        name, equals, text = value.rpartition("=")
        return canonical(name) if equals else None, self._value_type.convert(text, param, ctx)
