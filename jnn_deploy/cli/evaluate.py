"""jnn-eval."""

from itertools import product
from pathlib import Path

import click

from jnn_deploy._support.names import canonical
from jnn_deploy._support.progress import progress_bar
from jnn_deploy.cli import common, option_flags
from jnn_deploy.cli.common import POSITIVE
from jnn_deploy.cli.option_flags import QueryFlags, SearchFlags
from jnn_deploy.cli.training_flags import DataFlags, data_group
from jnn_deploy.cli.values import PATH, ModelPath
from jnn_deploy.engines import PRECISIONS
from jnn_deploy.errors import JnnError
from jnn_deploy.options.model import as_keywords


@click.command("jnn-eval", cls=common.Command)
@click.option(
    "--engine",
    "models",
    type=ModelPath(),
    multiple=True,
    help="A bundle or a checkpoint. Several are compared. Default: the finder.",
)
@click.option(
    "--precision",
    "precisions",
    type=click.Choice(["auto", *PRECISIONS]),
    multiple=True,
    help="The number format. Several are compared.",
)
@common.identity_option
@common.machine_options
@data_group
@click.option("--class", "classes", multiple=True, metavar="NAME", help="Score only this class.")
@click.option(
    "--queries",
    type=PATH,
    help="A picture for each class. Default: queries/ beside the labels, or else boxes cut out.",
)
@click.option("--by-name", is_flag=True, help="Ask for each class in words, by its name.")
@click.option("--wrong-queries", is_flag=True, help="A control: give each class another's query.")
@option_flags.search_group
@option_flags.query_group
@click.option(
    "--ways",
    type=click.IntRange(min=2),
    default=5,
    show_default=True,
    help="Classes in a recognizer's episode.",
)
@click.option(
    "--episodes",
    type=POSITIVE,
    default=1000,
    show_default=True,
    help="One-shot trials, for a recognizer.",
)
@click.option(
    "--scenes",
    type=POSITIVE,
    default=200,
    show_default=True,
    help="Scenes to make from --patterns.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    help="The seed for episodes, scenes and the choice of queries.",
)
@click.option("--out", type=PATH, help="A folder for scores.json, the plots and the sheet.")
@click.option("--force", is_flag=True, help="Replace earlier results in --out.")
def main(
    models: tuple[Path, ...],
    precisions: tuple[str, ...],
    identity: Path | None,
    backend: str,
    device: str,
    threads: int | None,
    data: DataFlags,
    classes: tuple[str, ...],
    queries: Path | None,
    by_name: bool,
    wrong_queries: bool,
    search: SearchFlags,
    query_flags: QueryFlags,
    ways: int,
    episodes: int,
    scenes: int,
    seed: int,
    out: Path | None,
    force: bool,
) -> None:
    """Score a detector (AP) or a recognizer (one-shot accuracy) on labelled data."""
    from jnn_deploy.cli.queries import read_settings
    from jnn_deploy.evaluation.run import Evaluation, compare

    settings, _ = read_settings(query_flags, search)
    job = Evaluation(
        paths=data.paths,
        images=data.images,
        patterns=data.patterns,
        photos=data.photos,
        variety=data.variety,
        classes=tuple(map(canonical, classes)),
        queries=queries,
        wrong_queries=wrong_queries,
        search=as_keywords(search.options),
        by_name=by_name,
        settings=settings,
        identity=identity,
        ways=ways,
        episodes=episodes,
        scenes=scenes,
        seed=seed,
        out=out,
        force=force,
    )
    entrants = list(product(models or [None], precisions or ["auto"]))
    machine = {"backend": backend, "device": device, "threads": threads}
    with progress_bar("scenes") as progress:
        labels, table, failures = compare(entrants, machine, job, common.say, progress)
    common.print_table(["", *labels], table)
    if failures:
        raise JnnError("; ".join(failures))
