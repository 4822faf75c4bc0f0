"""jnn-report."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jnn_deploy._support.progress import progress_bar
from jnn_deploy.cli import common, events
from jnn_deploy.cli.values import FRACTION, PATH, ModelPath, PerQuery
from jnn_deploy.errors import JnnError

if TYPE_CHECKING:
    from jnn_deploy.events.event import Event
    from jnn_deploy.events.regions import Regions

_SECONDS = click.FloatRange(0)


@click.command("jnn-report", cls=common.Command)
@click.argument("results", type=PATH, nargs=-1, required=True, metavar="RESULTS.jsonl...")
@click.option("--out", type=PATH, required=True, help="The folder for the page and the tables.")
@click.option(
    "--media",
    type=PATH,
    help="The folder of the pictures and videos, if they have moved since the run.",
)
@click.option(
    "--min-seconds",
    type=_SECONDS,
    metavar="SECONDS",
    help="Drop appearances that are shorter than this.",
)
@click.option(
    "--bridge",
    type=_SECONDS,
    metavar="SECONDS",
    help="Close gaps of up to this length within an appearance, before --min-seconds.",
)
@click.option(
    "--conf",
    type=PerQuery(FRACTION),
    metavar="[NAME=]F",
    multiple=True,
    help="A threshold higher than the run's. With NAME=, for that query alone.",
)
@click.option(
    "--decisions", type=PATH, help="Apply the file of decisions that the review page has saved."
)
@events.regions_group
@click.option(
    "--query",
    "shown",
    multiple=True,
    metavar="QUERIES",
    help="Show these queries' pictures on the page. In teaching, they are rivals.",
)
@click.option(
    "--engine",
    "model",
    type=ModelPath(),
    help="The model to teach with. Default: the one that made the results.",
)
@click.option(
    "--teach",
    multiple=True,
    metavar="QUERIES",
    help="Improve these queries from the decisions. Give them as to jnn-detect --query.",
)
@click.option("--into", type=PATH, help="The folder for the taught queries.")
@click.option("--crops", is_flag=True, help="Save each counted detection, in crops/QUERY/.")
@click.option("--coco", is_flag=True, help="Save pictures and COCO labels, in coco/.")
@click.option("--yolo", is_flag=True, help="Save pictures and labels for Ultralytics, in yolo/.")
@click.option("--marked", is_flag=True, help="Mark what counts on copies of the PDFs, in marked/.")
@click.option("--clips", is_flag=True, help="Cut out each appearance, into clips/QUERY/.")
@click.option(
    "--pad",
    type=_SECONDS,
    metavar="SECONDS",
    default=1.0,
    help="What a clip shows before and after its appearance. Default: 1.",
)
@click.option("--force", is_flag=True, help="Replace an earlier report.")
def main(
    results: tuple[Path, ...],
    out: Path,
    media: Path | None,
    min_seconds: float | None,
    bridge: float | None,
    conf: tuple[tuple[str | None, float], ...],
    decisions: Path | None,
    regions: Regions,
    shown: tuple[str, ...],
    model: Path | None,
    teach: tuple[str, ...],
    into: Path | None,
    crops: bool,
    coco: bool,
    yolo: bool,
    marked: bool,
    clips: bool,
    pad: float,
    force: bool,
) -> None:
    """Turn jnn-detect's JSON lines into screen time or counts, and a page to check them on."""
    from jnn_deploy._support.files import expanded
    from jnn_deploy.cli.queries import read_queries
    from jnn_deploy.report.events import EVENT_TOTALS
    from jnn_deploy.report.run import PAGE, Reporting, report

    thresholds = dict(conf)
    numbers = [bridge or 0, min_seconds or 0, pad, *thresholds.values()]
    if not all(math.isfinite(number) for number in numbers):
        raise JnnError("--bridge, --min-seconds, --pad and --conf must be finite numbers")
    left_out = common.LeftOut()
    taught_queries, taught_files = read_queries(teach, on_error=left_out.add)
    shown_queries, _ = read_queries(shown, on_error=left_out.add)
    result_files: list[Path] = []
    for path in results:
        result_files += expanded(path) or [path]
    job = Reporting(
        results=result_files,
        out=out,
        media=media,
        min_seconds=min_seconds,
        bridge=bridge,
        conf=thresholds,
        decisions=decisions,
        teach=taught_queries,
        into=into,
        crops=crops,
        coco=coco,
        yolo=yolo,
        marked=marked,
        clips=clips,
        pad=pad,
        force=force,
        inputs=taught_files,
        regions=regions,
        queries=shown_queries,
        model=model,
    )
    with progress_bar("sources and frames") as progress:
        review, totals, happened, regions = report(job, progress)

    names = review.results.names
    seconds = [0.0] * len(names)
    boxes = [0] * len(names)
    for total in totals:
        seconds[total.query] += total.whole.seconds
        boxes[total.query] += total.whole.boxes
    has_video = not all(footage.still for footage in review.results.footage)
    _print_totals(names, seconds, boxes, has_video)
    if regions:
        _tell_region_totals(happened, regions)
        common.say(f"Crossings and time in zones are in {out / EVENT_TOTALS}")
    common.say(f"Review it in {out / PAGE}")
    left_out.raise_if_any()
    unread = review.results.unread
    if unread:
        raise JnnError(f"{unread} of {len(result_files)} files failed, and the rest are reported")


def _tell_region_totals(happened: Sequence[Event], regions: Regions) -> None:
    """Over all sources and queries."""
    counts = Counter((event.place, event.direction or event.type) for event in happened)
    for name, region in regions.by_name().items():
        totals = (f"{counts[name, kind]} {kind}" for kind in region.counted)
        common.say(f"{name}: {', '.join(totals)}")


def _print_totals(
    names: Sequence[str], seconds: Sequence[float], boxes: Sequence[int], has_video: bool
) -> None:
    """A row for each query, the most seen first."""
    ranked = sorted(range(len(names)), key=lambda n: (-seconds[n], -boxes[n]))
    if has_video:
        rows = [[names[n], f"{seconds[n]:.2f}", str(boxes[n])] for n in ranked]
        common.print_table(["query", "seconds", "boxes"], rows)
    else:
        common.print_table(["query", "boxes"], [[names[n], str(boxes[n])] for n in ranked])
