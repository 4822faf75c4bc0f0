"""The flags of jnn-export that describe a user's own model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jnn_deploy.cli import common
from jnn_deploy.cli.values import Numbers, Sides
from jnn_deploy.errors import JnnError

if TYPE_CHECKING:
    from jnn_deploy.export.exporting import OwnModel


@dataclass(frozen=True)
class OwnModelFlags:
    """None where a flag was left out. All but `builder` are fields of `Description`."""

    builder: str | None
    query_size: tuple[int, int] | None
    decode: str | None
    inputs: str | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    bgr: bool | None
    letterbox: bool | None
    filter: str | None
    logits: bool | None

    def model(self, source: Path | None, size: tuple[int, int] | None) -> OwnModel | None:
        """None if the model is not the user's own."""
        from jnn_deploy.bundle import is_own_model
        from jnn_deploy.export.exporting import OwnModel
        from jnn_deploy.export.own.description import Description
        from jnn_deploy.export.own.user_code import (
            built_model,
            named_in_file,
            refuse_random_weights,
        )

        described = {
            name: value
            for name, value in asdict(self).items()
            if name != "builder" and value is not None
        }
        is_whole_model = source is not None and is_own_model(source)
        if self.builder is None and not is_whole_model:
            if described:
                flag = "--" + next(iter(described)).replace("_", "-")
                raise JnnError(
                    f"{flag} is for a model of your own",
                    "add --model FILE:NAME, or give a .pt2 or an ONNX file that is no bundle's",
                )
            return None
        if self.builder is not None and is_whole_model:
            raise JnnError(f"{source} holds a whole model", "leave out --model")

        if self.inputs is not None:
            described["inputs"] = [name.strip() for name in self.inputs.split(",")]
        if self.decode is not None:
            described["decode"] = named_in_file(self.decode, "--decode")
        description = Description(size=size, **described)
        if self.builder is None:
            assert source is not None
            return OwnModel(source, description, file=source)
        module = built_model(self.builder, source, common.say)
        if source is None:
            refuse_random_weights(module, self.builder)
        return OwnModel(module, description, file=source)


def _number(text: str) -> float:
    """Such as 0.5 or 1/255."""
    try:
        return float(Fraction(text))
    except ZeroDivisionError as error:
        raise ValueError(text) from error


code_options = common.options(
    click.option(
        "--model",
        "builder",
        metavar="FILE:NAME",
        help="Your own model's class, or a function that builds it. This runs FILE.",
    ),
    click.option(
        "--decode",
        metavar="FILE:FUNCTION",
        help="A torch function from its outputs to boxes and scores. This runs FILE.",
    ),
)
own_model_group = common.group(
    "own_flags",
    OwnModelFlags,
    click.option("--query-size", type=Sides(), help="The size of your own model's query input."),
    code_options,
    click.option(
        "--inputs",
        metavar="FRAME,QUERY",
        help="The names of the model's two inputs, if the names do not say which is which.",
    ),
    click.option(
        "--mean",
        type=Numbers(_number),
        help="Subtracted from each channel's pixels, which are in 0..1.",
    ),
    click.option(
        "--std",
        type=Numbers(_number),
        help="What the pixels are then divided by. Give 1/255 for a model that takes 0..255.",
    ),
    click.option("--bgr", is_flag=True, default=None, help="The model takes BGR, and not RGB."),
    click.option(
        "--letterbox",
        is_flag=True,
        default=None,
        help="Keep the pictures' shape, between grey bars. By default they are stretched.",
    ),
    click.option(
        "--filter",
        type=click.Choice(["bilinear", "bicubic"]),
        help="How pictures are resized. Default: bilinear.",
    ),
    click.option(
        "--logits",
        is_flag=True,
        default=None,
        help="The model's scores are logits, and not probabilities.",
    ),
)
