"""The whole of jnn-report: results and decisions in; tables, a page and handouts out."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
from PIL import Image

from jnn_deploy._support.files import check_outputs, write_whole
from jnn_deploy._support.progress import Progress, unwatched
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.drawing import save_picture
from jnn_deploy.query import Query
from jnn_deploy.report import handouts, media, review_page, tables
from jnn_deploy.report.decisions import WRONG, Decisions, Review, read_decisions
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.results import read_results
from jnn_deploy.report.teaching import Teacher
from jnn_deploy.report.totals import runs

log = logging.getLogger("jnn_deploy")
PAGE = "index.html"


@dataclass(frozen=True)
class Reporting:
    results: Sequence[Path]
    out: Path
    media: Path | None = None
    min_seconds: float | None = None
    bridge: float | None = None
    conf: Mapping[str | None, float] = field(default_factory=dict)  # None stands for every query
    decisions: Path | None = None
    teach: Sequence[Query] = ()
    into: Path | None = None
    crops: bool = False
    coco: bool = False
    force: bool = False
    inputs: Sequence[Path] = ()  # further files that must not be replaced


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
    job.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial.", dir=job.out) as scratch:
        cutter = _Cutter(job, review, Path(scratch))
        for number in range(len(review.finds)):
            cutter.go_through(number)
            progress(number + 1, len(review.finds))
        cutter.finish()
        for name in folders:
            handouts.move_into_place(Path(scratch, name), job.out / name)
    tables.write_tables(totals, review, job.out)
    write_whole(
        job.out / PAGE,
        review_page.render(
            review, totals, cutter.album, [note.getMessage() for note in notes[:20]]
        ),
    )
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
    outputs = [job.out / n for n in (PAGE, tables.TOTALS, tables.APPEARANCES, tables.COUNTS)]
    outputs += handouts.query_files(job.teach, job.into) if job.into else []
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


class _Cutter:
    """Reads each source once, for all that wants its pixels."""

    def __init__(self, job: Reporting, review: Review, scratch: Path) -> None:
        self._job, self._review, self._scratch = job, review, scratch
        results = review.results
        scores = [
            f.boxes.confidence[x.best_box]
            for f, x in zip(results.footage, review.finds, strict=True)
        ]
        ranked = np.sort(np.concatenate(scores))[::-1]
        self._least = ranked[: review_page.MOST_PICTURES].min(initial=1)
        shown = (
            f.boxes.frame[x.best_box] for f, x in zip(results.footage, review.finds, strict=True)
        )
        frames = sum(len(np.unique(rows)) for rows in shown)
        self.album = review_page.Album(min(frames, review_page.MOST_PICTURES))
        self._coco = handouts.Coco(scratch / "coco", results.names)
        self._labels = handouts.file_names(
            [f"{Path(f.source).stem} {n}" for n, f in enumerate(results.footage, 1)]
        )
        self._folders = handouts.file_names(results.names)
        self._teacher = Teacher()
        self._missing: list[str] = []

    def go_through(self, number: int) -> None:
        review, job = self._review, self._job
        footage, best = review.results.footage[number], review.finds[number].best_box
        counted = self._lasting(review.counted(number)) if job.coco or job.crops else footage
        by_row = defaultdict[int, list[int]](list)
        for find, box in enumerate(best.tolist()):
            wanted = job.crops or job.coco or find in review.owners[number]
            if wanted or footage.boxes.confidence[box] >= self._least:
                by_row[int(footage.boxes.frame[box])].append(find)
        rows = range(len(footage.start)) if job.coco and footage.still else by_row
        path = media.locate(footage.source, job.media)
        if path is None:
            self._missing += [footage.source] * bool(rows)
            for row in rows if job.coco and footage.still else ():
                self._coco.add(counted, row, "", None)
            return
        for row, picture in media.pictures(footage, path, rows):
            label = f"{self._labels[number]}-{footage.index[row]}"
            if job.coco and (footage.still or row in counted.boxes.frame):
                self._coco.add(counted, row, label, picture)
            if job.teach:
                own = slice(*np.searchsorted(footage.boxes.frame, (row, row + 1)))
                self._teacher.see_frame(picture, footage.boxes.xyxy[own])
            for find in by_row.get(row, ()):
                self._cut(number, find, picture, counted, label)

    def finish(self) -> None:
        job = self._job
        if self._missing:
            cause = (
                f"the pictures of {self._missing[0]}"
                + f" and {len(self._missing) - 1} more" * (len(self._missing) > 1)
            )
            judged = {
                f.source
                for f, o in zip(self._review.results.footage, self._review.owners, strict=True)
                if o
            }
            if job.teach and judged.intersection(self._missing):
                raise JnnError(f"{cause} were not found", "give their folder with --media")
            log.warning("No crops, because %s were not found. --media gives their folder.", cause)
        if job.coco:
            self._coco.save()
        if job.into:
            self._teach(job.into)

    def _teach(self, folder: Path) -> None:
        queries, results = self._job.teach, self._review.results
        for query in queries:
            if query.name not in results.names:
                log.warning("%r is not in the results, so it is saved as it is", query.name)
        levels = zip(results.names, self._review.thresholds, results.floors, strict=True)
        chosen = {name: level for name, level, floor in levels if level > floor}
        taught = self._teacher.taught(queries, chosen)
        for query, path in zip(taught, handouts.query_files(queries, folder), strict=True):
            query.save(path)

    def _lasting(self, counted: Footage) -> Footage:
        """Without the boxes of blips."""
        boxes, kept = counted.boxes, np.zeros(len(counted.boxes), bool)
        for query in np.unique(boxes.query):
            own = np.flatnonzero(boxes.query == query)
            frames = np.unique(boxes.frame[own])
            for first, stop in zip(*runs(counted, frames, self._review.rules), strict=True):
                ends = np.searchsorted(boxes.frame[own], (frames[first], frames[stop - 1] + 1))
                kept[own[slice(*ends)]] = True
        return counted.with_boxes(boxes[kept])

    def _cut(
        self, number: int, find: int, picture: Image.Image, counted: Footage, label: str
    ) -> None:
        review = self._review
        footage, box = review.results.footage[number], int(review.finds[number].best_box[find])
        row, query, pose = (
            int(footage.boxes.frame[box]),
            int(footage.boxes.query[box]),
            footage.pose(box),
        )
        owner = review.owners[number].get(find)
        if owner is not None or footage.boxes.confidence[box] >= self._least:
            self.album.add_crop(number, find, media.upright_crop(picture, pose, margin=0.12))
            if (number, row) not in self.album.frames:
                self.album.add_frame(number, row, picture)
        if owner is not None and self._job.teach:
            crop, names = media.upright_crop(picture, pose), review.results.names
            if owner != WRONG:
                self._teacher.right[names[owner]].append(crop)
            if owner != query:
                self._teacher.wrong[names[query]].append(crop)
        final = query if owner is None else owner
        here = counted.boxes[np.arange(*np.searchsorted(counted.boxes.frame, (row, row + 1)))]
        counts = ((here.xyxy == footage.boxes.xyxy[box]).all(1) & (here.query == final)).any()
        if self._job.crops and counts:
            path = self._scratch / "crops" / self._folders[final] / f"{label}-{find}.png"
            save_picture(media.upright_crop(picture, pose), path)
