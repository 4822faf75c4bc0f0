"""The whole of jnn-report: results and decisions in; tables, a page and handouts out."""

import logging
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jnn_deploy._support.files import check_outputs, write_whole
from jnn_deploy._support.progress import Progress, unwatched
from jnn_deploy.errors import JnnError
from jnn_deploy.options.model import as_keywords, checked
from jnn_deploy.options.query import QueryOptions
from jnn_deploy.query import Query
from jnn_deploy.report import events, handouts, ledger, review_page, tables
from jnn_deploy.report.cutting import Cutter
from jnn_deploy.report.decisions import Decisions, Review, read_decisions
from jnn_deploy.report.job import Reporting
from jnn_deploy.report.results import read_results
from jnn_deploy.report.review_page import PAGE
from jnn_deploy.report.teaching import Teacher

log = logging.getLogger("jnn_deploy")
_MOST_WARNINGS_ON_THE_PAGE = 20
_FILES = (
    PAGE,
    tables.TOTALS,
    tables.APPEARANCES,
    tables.COUNTS,
    events.EVENTS,
    events.EVENT_TOTALS,
)


def report(job: Reporting, progress: Progress = unwatched) -> tuple[Review, list[tables.Total]]:
    """Each step returns its warnings. They are logged here, once each, and put on the page."""
    warned: dict[str, None] = {}  # a set that keeps its order

    def warn(warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in warned:
                warned[warning] = None
                log.warning("%s", warning)

    _check(job)
    decisions = read_decisions(job.decisions) if job.decisions else Decisions()
    results = read_results(job.results)
    warn(results.warnings)
    review = Review.of(results, decisions, job.conf, job.bridge, job.min_seconds)
    warn(review.warnings)
    if not any(len(footage.boxes) for footage in results.footage):
        warn(["Nothing was found in these results"])
    totals = tables.totals(review)
    happened = events.happenings(review, job.regions)

    job.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial.", dir=job.out) as folder:
        scratch = Path(folder)
        cutter = Cutter(job, review, scratch, happened)
        for number in range(len(results.footage)):
            cutter.go_through(number)
            progress(number + 1, len(results.footage))
        warn(cutter.finish())
        if job.into:
            warn(_teach(job, review, cutter.teacher, job.into))

        tables.write_tables(totals, review, scratch)
        if happened or job.regions:
            events.write_events(events.counted(happened, review), review, scratch)
        for query in (*job.teach, *job.queries):
            cutter.album.add_query(query)
        notes = list(warned)[:_MOST_WARNINGS_ON_THE_PAGE]
        page = review_page.render(review, totals, cutter.album, notes, happened)
        write_whole(scratch / PAGE, page)
        warn(ledger.move_into_place(scratch, job.out))
    return review, totals


def _check(job: Reporting) -> None:
    """Refuse, before any work, a job that cannot be done or would destroy something."""
    if bool(job.teach) != bool(job.into):
        raise JnnError(
            "--teach and --into go together", "give the queries, and a folder for the new"
        )
    if job.media and not job.media.is_dir():
        raise JnnError(
            f"{job.media} is no folder", "give --media the folder of the pictures or videos"
        )
    if job.into:  # these may replace inputs: a taught query holds all of the one that it came from
        check_outputs(handouts.query_files(job.teach, job.into), inputs=[], force=job.force)
    inputs = [*job.results, job.decisions, *job.inputs]
    check_outputs([job.out / name for name in _FILES], inputs, job.force)
    if job.crops:
        _check_folder(job.out / handouts.CROPS_FOLDER, [*inputs, job.media], job.force)
    if job.coco:
        _check_folder(job.out / handouts.COCO_FOLDER, [*inputs, job.media], job.force)


def _check_folder(folder: Path, inputs: Sequence[Path | None], force: bool) -> None:
    if not folder.exists():
        return
    if any(path and path.resolve().is_relative_to(folder.resolve()) for path in inputs):
        raise JnnError(f"{folder} holds an input, and would be replaced", "choose another --out")
    if not force:
        raise JnnError(f"{folder} exists", "add --force to replace it, or choose another --out")


def _as_searched(query: Query, options: dict[str, Any]) -> Query:
    """A plain picture lacks the options that the run's flags gave it. A query's own come first."""
    return Query.of(query, **(checked(QueryOptions, options) | as_keywords(query)))


def _teach(job: Reporting, review: Review, teacher: Teacher, folder: Path) -> list[str]:
    """Save the taught queries in that folder. Returns warnings."""
    results = review.results
    floors = dict(zip(results.names, results.thresholds, strict=True))
    raised = {
        name: threshold
        for name, threshold in zip(results.names, review.thresholds, strict=True)
        if threshold > floors[name]
    }
    taught = teacher.teach(
        [_as_searched(query, results.options.get(query.name, {})) for query in job.teach],
        raised,
        model=job.model or results.model,
        floors=floors,
        identity=results.identity,
    )
    for query, path in zip(taught.queries, handouts.query_files(job.teach, folder), strict=True):
        query.save(path)
    unknown = [
        f"{query.name!r} is not in the results, so it is saved as it is"
        for query in job.teach
        if query.name not in results.names
    ]
    return unknown + taught.warnings
