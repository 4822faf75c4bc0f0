"""jnn-train."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jnn_deploy._support.progress import progress_bar
from jnn_deploy.cli import common
from jnn_deploy.cli.common import POSITIVE
from jnn_deploy.cli.training_flags import DataFlags, darknet_options, data_group
from jnn_deploy.cli.values import FRACTION, PATH, Numbers
from jnn_deploy.errors import require

if TYPE_CHECKING:
    from jnn_deploy.models.base import Setting

_family_settings_group = common.group(
    "family_settings",
    common.those_given,
    click.option("--size", type=int, metavar="PX", help="The side of the network's input."),
    darknet_options,
    click.option("--conf", type=FRACTION, help="The model's default threshold."),
    click.option("--joints", type=Numbers(), help="The joint layers of a DarkNet, such as 1,2,4."),
    click.option("--width", type=int, help="Filters in the first layer; the others follow."),
    click.option(
        "--widths", type=Numbers(), help="The width of each stage of koch, koch-bn or vgg."
    ),
    click.option("--vector", type=int, help="The width of a recognizer's dense layers."),
)


@click.command("jnn-train", cls=common.Command)
@click.option(
    "--out", type=PATH, required=True, help="The folder for best.pt, last.pt and losses.png."
)
@click.option(
    "--family",
    help="correlation (default), finder, darknet, alexnet-jnn, alexnet-siamese, koch, koch-bn "
    "or vgg.",
)
@click.option("--init", type=PATH, help="Fine-tune this checkpoint, or 'shipped'.")
@click.option("--resume", is_flag=True, help="Go on with the run in --out, if there is one.")
@data_group
@click.option("--queries", type=PATH, help="Your examples, to paste on --photos for the finder.")
@click.option("--hold-out", multiple=True, metavar="CLASS", help="Train on no photo that shows it.")
@click.option(
    "--positives", type=FRACTION, default=0.5, help="The share of pairs that hold their query."
)
@_family_settings_group
@click.option("--epochs", type=POSITIVE, help="Epochs to train for. Default: the family's.")
@click.option(
    "--steps",
    type=POSITIVE,
    default=200,
    show_default=True,
    help="Batches in an epoch. Default: 200.",
)
@click.option(
    "--batch",
    type=click.IntRange(min=2),
    help="Pairs in a batch, for each process. Default: the family's.",
)
@click.option(
    "--lr",
    type=click.FloatRange(0, min_open=True),
    help="The learning rate. Default: the family's.",
)
@click.option(
    "--optimizer",
    type=click.Choice(["own", "adamw"]),
    default="own",
    help="The family's own optimiser, or AdamW with cosine decay.",
)
@click.option(
    "--pairs",
    type=click.Choice(["balanced", "all"]),
    default="balanced",
    help="Which pairs within a batch a recognizer learns from.",
)
@click.option(
    "--distort", is_flag=True, help="Warp a recognizer's pictures, and make new characters."
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    help="The seed for the weights and the batches.",
)
@common.device_option
@click.option(
    "--precision",
    type=click.Choice(["auto", "fp32", "bf16", "fp16"]),
    default="auto",
    help="The number format. Default: mixed precision where the device has it.",
)
@click.option(
    "--workers", type=click.IntRange(min=0), default=1, help="Processes that make batches."
)
@click.option("--threads", type=POSITIVE, help="Threads on the CPU.")
def main(
    out: Path,
    family: str | None,
    init: Path | None,
    resume: bool,
    data: DataFlags,
    queries: Path | None,
    hold_out: tuple[str, ...],
    positives: float,
    family_settings: Mapping[str, Setting],
    epochs: int | None,
    steps: int,
    batch: int | None,
    lr: float | None,
    optimizer: str,
    pairs: str,
    distort: bool,
    seed: int,
    device: str,
    precision: str,
    workers: int,
    threads: int | None,
) -> None:
    """Train a detector or a recognizer.

    For several GPUs or hosts: torchrun --nproc-per-node N --no-python jnn-train ...
    """
    for module in ("torch", "safetensors", "matplotlib"):
        require(module, "train", "Training")
    from jnn_deploy.training.objective import RecipeOverrides
    from jnn_deploy.training.run import Data, Training, train

    training_data = Data(
        paths=data.paths,
        images=data.images,
        patterns=data.patterns,
        photos=data.photos,
        hold_out=hold_out,
        positives=positives,
        variety=data.variety,
        queries=queries,
    )
    job = Training(
        out=out,
        family=family,
        settings=family_settings,
        init=init,
        resume=resume,
        overrides=RecipeOverrides(optimizer=optimizer, pairs=pairs, distort=distort),
        epochs=epochs,
        steps=steps,
        batch=batch,
        lr=lr,
        seed=seed,
        device=device,
        precision=precision,
        workers=workers,
        threads=threads,
    )
    is_first_process = os.environ.get("RANK", "0") == "0"  # torchrun starts several
    with progress_bar("steps", shown=is_first_process) as progress:
        best = train(job, training_data, common.say, progress)
    if is_first_process:
        print(best)
