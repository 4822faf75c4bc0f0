"""jnn-bench."""

import json
from pathlib import Path

import click

from jnn_deploy._support.progress import progress_bar
from jnn_deploy.cli import common, own_model
from jnn_deploy.cli.common import POSITIVE
from jnn_deploy.cli.values import FRACTION, PATH, STDOUT, FrameSize
from jnn_deploy.options.engine import EngineChoice


@click.command("jnn-bench", cls=common.Command)
@common.model_option
@click.option(
    "--checkpoint", type=PATH, help="For the eager model, if it is not where it was exported from."
)
@own_model.code_options
@click.option(
    "--source", type=PATH, help="A video, an image or a folder. Default: coloured blocks."
)
@click.option("--frame-size", type=FrameSize(), metavar="WxH", help="Scale frames to this first.")
@click.option(
    "--query",
    "query_arguments",
    multiple=True,
    help="An example picture. Default: pieces of the first frame.",
)
@click.option(
    "--queries",
    "query_count",
    type=POSITIVE,
    help="How many queries to time. Default: 1, or 20 for a recognizer.",
)
@click.option("--batch", type=click.IntRange(1, 1024), default=1, help="Frames in a call.")
@click.option(
    "--rate",
    type=click.FloatRange(0, min_open=True),
    metavar="FPS",
    help="Pace frames as a camera does.",
)
@click.option("--runs", type=POSITIVE, help="Timed calls. Default: 30, or 300 on a GPU.")
@click.option("--conf", type=FRACTION, help="The score threshold. Default: the model's.")
@click.option("--eager/--no-eager", default=True, help="Compare with eager PyTorch.")
@click.option("--ladder/--no-ladder", default=True, help="Also time the steps in between.")
@common.engine_group
@click.option("--json", "json_path", type=PATH, help="Write the report there too; - is stdout.")
@click.option("--plot", type=PATH, help="Save a chart of the times as this picture.")
@click.option("--force", is_flag=True, help="Replace existing outputs.")
def main(
    model: Path | None,
    checkpoint: Path | None,
    builder: str | None,
    decode: str | None,
    source: Path | None,
    frame_size: tuple[int, int] | None,
    query_arguments: tuple[str, ...],
    query_count: int | None,
    batch: int,
    rate: float | None,
    runs: int | None,
    conf: float | None,
    eager: bool,
    ladder: bool,
    engine: EngineChoice,
    json_path: Path | None,
    plot: Path | None,
    force: bool,
) -> None:
    """Time an engine beside eager PyTorch, and show where the gain comes from."""
    from jnn_deploy._support import files, plots
    from jnn_deploy.bench import report
    from jnn_deploy.bench.run import Benchmark, benchmark
    from jnn_deploy.bundle import model_files
    from jnn_deploy.cli.queries import read_queries
    from jnn_deploy.engines.choice import open_engine

    queries, query_files = read_queries(query_arguments)
    json_file = None if json_path == STDOUT else json_path
    inputs = [*query_files, *model_files(model), checkpoint, source]
    files.check_outputs([json_file, plot], inputs, force)
    plots.check_plot(plot)
    if checkpoint:
        files.existing_file(checkpoint, "a PyTorch checkpoint")
    job = Benchmark(
        model=model,
        checkpoint=checkpoint,
        builder=builder,
        decode=decode,
        source=source,
        frame_size=frame_size,
        examples=[picture for query in queries for picture in query.pictures],
        queries=query_count,
        batch=batch,
        rate=rate,
        runs=runs,
        conf=conf,
        eager=eager,
        ladder=ladder,
    )
    with progress_bar("calls") as progress:
        results = benchmark(open_engine(model, **engine._asdict()), job, common.say, progress)

    text = json.dumps(results, indent=1) + "\n"
    if json_file:
        files.write_whole(json_file, text.encode())
    elif json_path == STDOUT:
        print(text, end="")
    if plot:
        report.plot(results, plot)
    if json_path != STDOUT:
        for header, rows in report.tables(results):
            common.print_table(header, rows)
