"""The whole of jnn-report: results and decisions in; tables, a page and handouts out."""

import logging
import tempfile
from collections.abc import Sequence
from logging.handlers import BufferingHandler
from pathlib import Path

from jnn_deploy._support.files import check_outputs, write_whole
from jnn_deploy._support.progress import Progress, unwatched
from jnn_deploy.errors import JnnError
from jnn_deploy.report import events, handouts, ledger, review_page, tables
from jnn_deploy.report.cutting import Cutter
from jnn_deploy.report.decisions import Decisions, Review, read_decisions
from jnn_deploy.report.job import Reporting
from jnn_deploy.report.results import read_results
from jnn_deploy.report.teaching import Teacher

log = logging.getLogger("jnn_deploy")
PAGE = "index.html"


def report(job: Reporting, progress: Progress = unwatched) -> tuple[Review, list[tables.Total]]:
    """Warnings are logged, and put on the page too."""
    notes = BufferingHandler(capacity=1 << 30)
    notes.setLevel(logging.WARNING)
    log.addHandler(notes)
    try:
        return _report(job, progress, notes.buffer)
    finally:
        log.removeHandler(notes)


def _report(
    job: Reporting, progress: Progress, notes: list[logging.LogRecord]
) -> tuple[Review, list[tables.Total]]:
    folders = [name for name in ("crops", "coco") if getattr(job, name)]
    _check(job, folders)
    decisions = read_decisions(job.decisions) if job.decisions else Decisions()
    review = Review.of(read_results(job.results), decisions, job.conf, job.bridge, job.min_seconds)
    totals = tables.totals(review)
    if not any(len(footage.boxes) for footage in review.results.footage):
        log.warning("Nothing was found in these results")
    happened = events.happenings(review, job.places)
    job.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial.", dir=job.out) as folder:
        cutter = Cutter(job, review, scratch := Path(folder), happened)
        for number in range(len(review.finds)):
            cutter.go_through(number)
            progress(number + 1, len(review.finds))
        cutter.finish()
        if job.into:
            _teach(job, review, cutter.teacher, job.into)
        tables.write_tables(totals, review, scratch)
        if happened or job.places:
            events.write_events(events.counted(happened, review), review, scratch)
        for query in (*job.teach, *job.queries):
            cutter.album.add_query(query)
        said = [note.getMessage() for note in notes[:20]]
        write_whole(
            scratch / PAGE, review_page.render(review, totals, cutter.album, said, happened)
        )
        ledger.move_into_place(scratch, job.out)
    return review, totals


def _check(job: Reporting, folders: Sequence[str]) -> None:
    if bool(job.teach) != bool(job.into):
        raise JnnError(
            "--teach and --into go together", "give the queries, and a folder for the new"
        )
    if job.media and not job.media.is_dir():
        raise JnnError(
            f"{job.media} is no folder", "give --media the folder of the pictures or videos"
        )
    names = (
        PAGE,
        tables.TOTALS,
        tables.APPEARANCES,
        tables.COUNTS,
        events.EVENTS,
        events.EVENT_TOTALS,
    )
    outputs = [job.out / name for name in names]
    if job.into:  # a taught query holds all of the one that it replaces
        check_outputs(handouts.query_files(job.teach, job.into), [], job.force)
    inputs = [*job.results, job.decisions, *job.inputs]
    check_outputs(outputs, inputs, job.force)
    for folder in (job.out / name for name in folders if (job.out / name).exists()):
        if any(
            path and path.resolve().is_relative_to(folder.resolve())
            for path in (*inputs, job.media)
        ):
            raise JnnError(
                f"{folder} holds an input, and would be replaced", "choose another --out"
            )
        if not job.force:
            raise JnnError(f"{folder} exists", "add --force to replace it, or choose another --out")


def _teach(job: Reporting, review: Review, teacher: Teacher, folder: Path) -> None:
    results = review.results
    for query in job.teach:
        if query.name not in results.names:
            log.warning("%r is not in the results, so it is saved as it is", query.name)
    levels = zip(results.names, review.thresholds, results.floors, strict=True)
    chosen = {name: level for name, level, floor in levels if level > floor}
    floors = dict(zip(results.names, results.floors, strict=True))
    taught = teacher.taught(job.teach, chosen, job.model or results.model, floors)
    for query, path in zip(taught, handouts.query_files(job.teach, folder), strict=True):
        query.save(path)
