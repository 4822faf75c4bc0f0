"""One pass over each source's pixels, for the page, the handouts and teaching."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.drawing import save_picture
from jnn_deploy.report import handouts, media, review_page
from jnn_deploy.report.decisions import WRONG, Review
from jnn_deploy.report.events import Happening
from jnn_deploy.report.footage import Footage
from jnn_deploy.report.job import Reporting
from jnn_deploy.report.teaching import Teacher
from jnn_deploy.report.totals import runs

log = logging.getLogger("jnn_deploy")


class Cutter:
    def __init__(
        self, job: Reporting, review: Review, scratch: Path, events: Sequence[Happening]
    ) -> None:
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
        self.teacher = Teacher()
        self._locator = media.Locator([each.source for each in results.footage], job.media)
        self._event_boxes = defaultdict[int, set[int]](set)
        for event in events[: review_page.MOST_EVENT_PICTURES]:
            self._event_boxes[event.footage] |= set() if event.box is None else {event.box}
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
        of_events = defaultdict[int, list[int]](list)
        for box in self._event_boxes[number]:
            of_events[int(footage.boxes.frame[box])].append(box)
        rows = range(len(footage.start)) if job.coco and footage.still else {*by_row, *of_events}
        path = self._locator.locate(footage.source)
        if path is None:
            self._missing += [footage.source] * bool(rows)
            for row in rows if job.coco and footage.still else ():
                self._coco.add(counted, row, "", None)
            return
        for row, picture in media.pictures(footage, path, rows):
            label = f"{self._labels[number]}-{footage.index[row]}"
            if job.coco and (footage.still or (row in by_row and row in counted.boxes.frame)):
                self._coco.add(counted, row, label, picture)
            if job.teach:
                own = slice(*np.searchsorted(footage.boxes.frame, (row, row + 1)))
                self.teacher.see_frame(picture, footage.boxes.xyxy[own])
            for find in by_row.get(row, ()):
                self._cut(number, find, picture, counted, label)
            for box in of_events.get(row, ()):
                crop = media.upright_crop(picture, footage.pose(box), margin=0.4)
                self.album.add_event(number, box, crop)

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
            names = review.results.names
            right = None if owner == WRONG else names[owner]
            self.teacher.see_decision(
                picture, pose, right, None if owner == query else names[query]
            )
        final = query if owner is None else owner
        here = counted.boxes[np.arange(*np.searchsorted(counted.boxes.frame, (row, row + 1)))]
        counts = ((here.xyxy == footage.boxes.xyxy[box]).all(1) & (here.query == final)).any()
        if self._job.crops and counts:
            path = self._scratch / "crops" / self._folders[final] / f"{label}-{find}.png"
            save_picture(media.upright_crop(picture, pose), path)
