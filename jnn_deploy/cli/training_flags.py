"""The flags of jnn-train that jnn-eval or jnn-export have too."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from jnn_deploy.cli import common
from jnn_deploy.cli.values import FRACTION, PATH, Numbers


@dataclass(frozen=True)
class DataFlags:
    paths: Sequence[Path]
    images: Path | None
    patterns: Path | None
    photos: Path | None
    variety: float


data_group = common.group(
    "data",
    DataFlags,
    click.option(
        "--data",
        "paths",
        type=PATH,
        multiple=True,
        help="COCO JSON, a VOC folder or list; for a recognizer, class folders or a zip too.",
    ),
    click.option("--images", type=PATH, help="The photos, if they are not beside the labels."),
    click.option("--patterns", type=PATH, help="Instead of --data: pictures to paste on --photos."),
    click.option("--photos", type=PATH, help="Background photos, to paste patterns or queries on."),
    click.option(
        "--variety",
        type=FRACTION,
        default=1.0,
        help="How much pasting may alter the patterns, from 0 to 1.",
    ),
)
darknet_options = common.options(
    click.option(
        "--layout",
        type=click.Choice(["authors", "paper"]),
        help="A DarkNet's layout: that of its authors' code, or of their paper.",
    ),
    click.option(
        "--anchors",
        type=Numbers(float, group=2),
        metavar="W,H,...",
        help="A DarkNet's anchor sizes, in cells.",
    ),
)
