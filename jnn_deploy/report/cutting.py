"""One pass over each source's pixels, for the page's pictures, the crops and the data sets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.drawing import save_picture
from jnn_deploy.report import handouts, media
from jnn_deploy.report.album import Album
from jnn_deploy.report.events import Happening
from jnn_deploy.report.job import Reporting
from jnn_deploy.report.labels import Coco, DataSet, Yolo
from jnn_deploy.report.review import ADDED, Counted, Review


class Cutter:
    """Call `go_through` with the number of each footage, and then `finish`."""

    def __init__(
        self,
        job: Reporting,
        review: Review,
        locator: media.Locator,
        scratch: Path,
        events: Sequence[Happening],
    ) -> None:
        self.album = Album(review, events)
        self._job = job
        self._review = review
        names = review.results.names
        sources = [footage.source for footage in review.results.footage]
        self._locator = locator
        self._file_stems = handouts.file_names(
            [f"{Path(source).stem} {number}" for number, source in enumerate(sources, 1)]
        )
        self._crop_folders = handouts.query_folders(scratch / handouts.CROPS_FOLDER, names)
        self._data_sets: list[DataSet] = []
        if job.coco:
            self._data_sets.append(Coco(scratch / handouts.COCO_FOLDER, names))
        if job.yolo:
            self._data_sets.append(Yolo(scratch / handouts.YOLO_FOLDER, names))
        self._missing: list[str] = []  # the sources whose files were needed and not found
        self._warnings: list[str] = []

    def go_through(self, number: int) -> None:
        footage = self._review.results.footage[number]
        counted = self._review.counted(number)
        best_in = self._best_boxes(number, counted)
        crops_in = best_in if self._job.crops else {}
        labelled_rows: set[int] = set()
        if self._data_sets:  # a picture with no object is a negative example
            labelled_rows = {0} if footage.still else set(best_in)
        rows = {*self.album.rows(number), *crops_in, *labelled_rows}
        if not rows:
            return

        path = self._locator.locate(footage.source)
        if path is None:
            if len(footage.boxes) or labelled_rows:
                self._missing.append(footage.source)
            if footage.still:
                for data_set in self._data_sets:
                    data_set.add_without_picture(counted.footage)
            return
        for row, picture in self._readable_pictures(number, path, rows):
            self.album.add_frame(number, row, picture)
            stem = f"{self._file_stems[number]}-{footage.index[row]}"
            if row in labelled_rows:
                for data_set in self._data_sets:
                    data_set.add(counted.footage, row, picture, stem)
            for box in crops_in.get(row, ()):
                self._save_crop(number, counted, box, picture, stem)

    def finish(self) -> list[str]:
        """Returns the warnings of the whole pass."""
        for data_set in self._data_sets:
            data_set.save()
        if self._missing:
            return [*self._warnings, media.not_found_warning("No crops", self._missing)]
        return self._warnings

    def _best_boxes(self, number: int, counted: Counted) -> dict[int, list[int]]:
        """By row, of the boxes that count: those that are their cards' best, or were added."""
        if not (self._job.crops or self._data_sets):
            return {}
        is_best = np.isin(counted.origins, [*self._review.cards[number].best_box, ADDED])
        boxes_in = defaultdict[int, list[int]](list)
        for box in np.flatnonzero(is_best).tolist():
            boxes_in[int(counted.footage.boxes.frame[box])].append(box)
        return boxes_in

    def _readable_pictures(self, number: int, path: Path, rows: Iterable[int]) -> media.RowPictures:
        try:
            yield from media.pictures(self._review.results.footage[number], path, rows)
        except JnnError as error:
            self._warnings.append(f"{error.cause}, so its pictures are left out")

    def _save_crop(
        self, number: int, counted: Counted, box: int, picture: Image.Image, stem: str
    ) -> None:
        origin = counted.origins[box]
        tag = f"added{box}" if origin == ADDED else self._review.cards[number].of_box[origin]
        crop = media.upright_crop(picture, self._review.pose(number, counted, box))
        folder = self._crop_folders[counted.footage.boxes.query[box]]
        save_picture(crop, folder / f"{stem}-{tag}.png")
