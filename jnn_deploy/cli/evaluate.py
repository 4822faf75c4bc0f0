"""jnn-eval."""

from pathlib import Path
from typing import Any

import click

from jnn_deploy.cli import common
from jnn_deploy.cli.common import PATH, POSITIVE
from jnn_deploy.engines import PRECISIONS
from jnn_deploy.errors import JnnError


@click.command("jnn-eval", cls=common.Command)
@click.option(
    "--engine",
    "models",
    **common.MODEL,
    multiple=True,
    help="A bundle or checkpoint; repeat it to compare. Default: the shipped model.",
)
@click.option(
    "--precision",
    "precisions",
    type=click.Choice(["auto", *PRECISIONS]),
    multiple=True,
    help="Repeat it to compare.",
)
@common.machine_options
@common.data_options
@click.option("--class", "classes", multiple=True, metavar="NAME", help="Score only these.")
@click.option(
    "--queries",
    type=PATH,
    help="A picture for each class. Default: queries/ beside the labels, or else boxes cut out.",
)
@click.option("--by-name", is_flag=True, help="Ask for each class in words, by its name.")
@click.option("--wrong-queries", is_flag=True, help="A control: give each class another's query.")
@common.search_options
@common.query_setting_options
@click.option(
    "--ways",
    type=click.IntRange(min=2),
    default=5,
    show_default=True,
    help="Classes in a recognizer's episode.",
)
@click.option("--episodes", type=POSITIVE, default=1000, show_default=True)
@click.option("--scenes", type=POSITIVE, default=200, show_default=True, help="To paste.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
@click.option("--out", type=PATH, help="A folder for scores.json, the plots and the sheet.")
@click.option("--force", is_flag=True, help="Replace earlier results in --out.")
def main(models: tuple[Path, ...], precisions: tuple[str, ...], **given: Any) -> None:
    """Score a detector (AP) or a recognizer (one-shot accuracy) on labelled data."""
    from jnn_deploy.cli.queries import take_search
    from jnn_deploy.evaluation.run import Evaluation, compare

    machine = common.take(given, ("backend", "device", "threads"))
    search, given["settings"], _ = take_search(given)
    entrants = [
        (model, precision) for model in models or [None] for precision in precisions or ["auto"]
    ]
    with common.progress_bar("scenes") as progress:
        labels, table, failures = compare(
            entrants, machine, Evaluation(search=search, **given), common.say, progress
        )
    common.print_table(["", *labels], table)
    if failures:
        raise JnnError("; ".join(failures))
