"""jnn-report."""

import math
from collections import Counter
from typing import Any

import click

from jnn_deploy.cli import common
from jnn_deploy.cli.common import PATH
from jnn_deploy.cli.events import place_options, take_places
from jnn_deploy.errors import JnnError

_SECONDS: dict[str, Any] = {"type": click.FloatRange(0), "metavar": "SECONDS"}


@click.command("jnn-report", cls=common.Command)
@click.argument("results", type=PATH, nargs=-1, required=True, metavar="RESULTS.jsonl...")
@click.option("--out", type=PATH, required=True, help="The folder for the page and the tables.")
@click.option("--media", type=PATH, help="The pictures and videos, if not where the results say.")
@click.option("--min-seconds", **_SECONDS, help="Drop appearances that are shorter.")
@click.option("--bridge", **_SECONDS, help="First close gaps that are no longer.")
@click.option("--conf", type=common.Threshold(), multiple=True, help="A higher threshold.")
@click.option("--decisions", type=PATH, help="The file that the page saves.")
@place_options
@click.option("--query", "shown", multiple=True, help="Show these queries' pictures on the page.")
@click.option(
    "--engine", "model", **common.MODEL, help="To teach with. Default: that of the results."
)
@click.option("--teach", multiple=True, metavar="QUERIES", help="As given to --query.")
@click.option("--into", type=PATH, help="The folder for the queries, once taught.")
@click.option("--crops", is_flag=True, help="Save each counted find, in crops/QUERY/.")
@click.option("--coco", is_flag=True, help="Save pictures and labels, in coco/.")
@click.option("--force", is_flag=True, help="Replace an earlier report.")
def main(teach: tuple[str, ...], conf: tuple[tuple[str | None, float], ...], **given: Any) -> None:
    """Turn jnn-detect's JSON lines into screen time or counts, and a page to check them on."""
    from jnn_deploy._support.files import expanded
    from jnn_deploy.cli.queries import read_queries
    from jnn_deploy.report.events import EVENT_TOTALS
    from jnn_deploy.report.run import PAGE, Reporting, report

    numbers = [given["bridge"] or 0, given["min_seconds"] or 0, *dict(conf).values()]
    if not all(map(math.isfinite, numbers)):
        raise JnnError("--bridge, --min-seconds and --conf must be finite numbers")
    queries, inputs = read_queries(teach)
    given["results"] = [file for path in given["results"] for file in expanded(path) or [path]]
    given["places"], given["queries"] = take_places(given), read_queries(given.pop("shown"))[0]
    job = Reporting(teach=queries, inputs=inputs, conf=dict(conf), **given)
    with common.progress_bar("sources") as progress:
        review, totals = report(job, progress)
    seconds, boxes, names = Counter[int](), Counter[int](), review.results.names
    for total in totals:
        seconds.update({total.query: total.whole.seconds})  # type: ignore[dict-item]
        boxes[total.query] += total.whole.boxes
    ranked = sorted(range(len(names)), key=lambda n: (-seconds[n], -boxes[n]))
    moving = not all(footage.still for footage in review.results.footage)
    rows = [[names[n], *[f"{seconds[n]:.2f}"] * moving, str(boxes[n])] for n in ranked]
    common.print_table(["query", *["seconds"] * moving, "boxes"], rows)
    if job.places:
        common.say(f"Crossings and time in zones are in {job.out / EVENT_TOTALS}")
    common.say(f"Review it in {job.out / PAGE}")
