"""The whole of jnn-report: results and decisions in; tables, a page and handouts out."""

import logging
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jnn_deploy._support.files import check_outputs, write_whole
from jnn_deploy._support.progress import Progress, unwatched
from jnn_deploy.detector import Detector
from jnn_deploy.errors import JnnError
from jnn_deploy.events.event import Event
from jnn_deploy.events.regions import Regions
from jnn_deploy.options.model import as_keywords, checked
from jnn_deploy.options.query import QueryOptions
from jnn_deploy.query import Query
from jnn_deploy.report import events, handouts, ledger, review_page, tables
from jnn_deploy.report.cutting import Cutter
from jnn_deploy.report.decisions import Decisions, read_decisions
from jnn_deploy.report.job import Reporting
from jnn_deploy.report.lessons import read_lessons
from jnn_deploy.report.marking import save_marked_pdfs
from jnn_deploy.report.media import Locator
from jnn_deploy.report.results import read_results
from jnn_deploy.report.review import Review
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


class Report(NamedTuple):
    review: Review
    totals: list[tables.Total]
    events: list[Event]  # those that count
    regions: Regions


def report(job: Reporting, progress: Progress = unwatched) -> Report:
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
    regions = decisions.regions_with(job.regions)
    happened = events.happenings(review, regions)
    counted_events = events.counted(happened, review)
    locator = Locator([footage.source for footage in results.footage], job.media)

    job.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial.", dir=job.out) as folder:
        scratch = Path(folder)
        cutter = Cutter(job, review, locator, scratch, happened)
        for number in range(len(results.footage)):
            cutter.go_through(number)
            progress(number + 1, len(results.footage))
        warn(cutter.finish())
        if job.clips:
            from jnn_deploy.report.clips import save_clips  # it loads FFmpeg

            clips_folder = scratch / handouts.CLIPS_FOLDER
            warn(save_clips(totals, results.names, locator, clips_folder, job.pad))
        if job.marked:
            warn(save_marked_pdfs(review, locator, scratch / handouts.MARKED_FOLDER))
        if job.into:
            warn(_teach(job, review, locator, job.into, progress))

        tables.write_tables(totals, review, scratch)
        if happened or regions:
            events.write_events(counted_events, review, scratch)
        for query in (*job.teach, *job.queries):
            cutter.album.add_query(query)
        notes = list(warned)[:_MOST_WARNINGS_ON_THE_PAGE]
        page = review_page.render(review, totals, cutter.album, notes, happened, regions)
        write_whole(scratch / PAGE, page)
        warn(ledger.move_into_place(scratch, job.out))
    return Report(review, totals, [each.event for each in counted_events], regions)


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
    folders = {
        handouts.CLIPS_FOLDER: job.clips,
        handouts.COCO_FOLDER: job.coco,
        handouts.CROPS_FOLDER: job.crops,
        handouts.MARKED_FOLDER: job.marked,
        handouts.YOLO_FOLDER: job.yolo,
    }
    for name, is_wanted in folders.items():
        if is_wanted:
            _check_folder(job.out / name, [*inputs, job.media], job.force)


def _check_folder(folder: Path, inputs: Sequence[Path | None], force: bool) -> None:
    if not folder.exists():
        return
    if any(path and path.resolve().is_relative_to(folder.resolve()) for path in inputs):
        raise JnnError(f"{folder} holds an input, and would be replaced", "choose another --out")
    if not force:
        raise JnnError(f"{folder} exists", "add --force to replace it, or choose another --out")


def _as_reviewed(query: Query, review: Review) -> Query:
    """With the options that the run's flags gave it, and the threshold if the review raised it."""
    results = review.results
    if query.name not in results.names:
        return query
    number = results.names.index(query.name)
    is_raised = review.thresholds[number] > results.thresholds[number]
    options = checked(QueryOptions, results.options.get(query.name, {})) | as_keywords(query)
    return Query.of(query, conf=review.thresholds[number] if is_raised else None, **options)


def _teach(
    job: Reporting, review: Review, locator: Locator, folder: Path, progress: Progress
) -> list[str]:
    """Save the taught queries in that folder. Returns warnings."""
    results = review.results
    lessons, untried = read_lessons(review, locator)
    pupils = [_as_reviewed(query, review) for query in job.teach]
    rivals = [_as_reviewed(query, review) for query in job.queries]
    with Detector(job.model or results.model, identity=results.identity) as detector:
        taught, warnings = Teacher(detector, lessons, progress).teach(pupils, rivals)
    for query, path in zip(taught, handouts.query_files(job.teach, folder), strict=True):
        query.save(path)
    for query in job.teach:
        if query.name not in results.names:
            warnings.append(f"{query.name!r} is not in the results, so it is saved as it is")
    if not lessons:
        warnings.append(
            "There are no verdicts to learn from: give --decisions, saved from the page"
        )
    if untried:
        warnings.append(
            f"Teaching had no room for {untried} frames, and did not use the decisions in them"
        )
    return warnings
