"""jnn-train."""

import os
from typing import Any

import click

from jnn_deploy.cli import common
from jnn_deploy.cli.common import FRACTION, PATH, POSITIVE, Numbers
from jnn_deploy.errors import require

_SHAPE = ("joints", "width", "widths", "vector")
_DATA = ("paths", "images", "patterns", "photos", "variety", "hold_out", "positives", "queries")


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
@common.data_options
@click.option("--queries", type=PATH, help="Your examples, to paste on --photos for the finder.")
@click.option("--hold-out", multiple=True, metavar="CLASS", help="Train on no photo that shows it.")
@click.option(
    "--positives", type=FRACTION, default=0.5, help="The share of pairs that hold their query."
)
@common.shape_options
@click.option("--conf", type=FRACTION, help="The model's default threshold.")
@click.option("--joints", type=Numbers(), help="A DarkNet's, such as 1,2,4.")
@click.option("--width", type=int, help="Filters in the first layer; the others follow.")
@click.option("--widths", type=Numbers(), help="Of each stage of koch, koch-bn or vgg.")
@click.option("--vector", type=int, help="The width of a recognizer's dense layers.")
@click.option("--epochs", type=POSITIVE, help="This, --batch and --lr default to the family's.")
@click.option("--steps", type=POSITIVE, default=200, show_default=True, help="In an epoch.")
@click.option("--batch", type=click.IntRange(min=2), help="Pairs, for each process.")
@click.option("--lr", type=click.FloatRange(0, min_open=True))
@click.option(
    "--optimizer",
    type=click.Choice(["own", "adamw"]),
    default="own",
    help="The family's, or AdamW with cosine decay.",
)
@click.option(
    "--pairs",
    type=click.Choice(["balanced", "all"]),
    default="balanced",
    help="A recognizer's, within a batch.",
)
@click.option(
    "--distort", is_flag=True, help="Warp a recognizer's pictures, and make new characters."
)
@click.option("--seed", type=click.IntRange(min=0), default=0)
@click.option("--device", default="auto", metavar="[auto|cpu|cuda|cuda:N]")
@click.option("--precision", type=click.Choice(["auto", "fp32", "bf16", "fp16"]), default="auto")
@click.option(
    "--workers", type=click.IntRange(min=0), default=1, help="Processes that make batches."
)
@click.option("--threads", type=POSITIVE)
def main(**given: Any) -> None:
    """Train a detector or a recognizer.

    For several GPUs or hosts: torchrun --nproc-per-node N --no-python jnn-train ...
    """
    for module in ("torch", "safetensors", "matplotlib"):
        require(module, "train", "Training")
    from jnn_deploy.training.objective import Method
    from jnn_deploy.training.run import Data, Training, train

    data = Data(**common.take(given, _DATA))
    method = Method(**common.take(given, Method._fields))
    settings = common.take(given, (*common.SHAPE, "conf", *_SHAPE))
    first = os.environ.get("RANK", "0") == "0"
    with common.progress_bar("steps", first) as progress:
        best = train(
            Training(settings=settings, method=method, **given), data, common.say, progress
        )
    if first:
        print(best)
