"""Copies of the PDFs in a report, marked with what counts after the review."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from jnn_deploy.detections import Detections
from jnn_deploy.errors import JnnError
from jnn_deploy.geometry import poses
from jnn_deploy.outputs.marked_pdf import SearchedPage, save_marked
from jnn_deploy.report import handouts, media
from jnn_deploy.report.review import Review
from jnn_deploy.sources.pdf import is_pdf


def save_marked_pdfs(review: Review, locator: media.Locator, folder: Path) -> list[str]:
    """Returns warnings."""
    pages_of = defaultdict[str, list[SearchedPage]](list)  # by source
    for number, footage in enumerate(review.results.footage):
        if is_pdf(footage.source):
            pages_of[footage.source].append(_page(review, number))
    if not pages_of:
        return ["Nothing is marked, because these results have no PDF"]
    warnings = []
    missing = []
    for source, stem in zip(pages_of, handouts.source_stems(list(pages_of)), strict=True):
        original = locator.locate(source)
        if original is None:
            missing.append(source)
            continue
        try:
            save_marked(original, pages_of[source], folder / f"{stem}.pdf")
        except JnnError as error:
            warnings.append(f"{error.cause}, so it is not marked")
    if missing:
        warnings.append(media.not_found_warning("No marked copy", missing))
    return warnings


def _page(review: Review, number: int) -> SearchedPage:
    names = review.results.names
    counted = review.counted(number)
    boxes = counted.footage.boxes
    pose_of_each = [review.pose(number, counted, box) for box in range(len(boxes))]
    detections = Detections(
        xyxy=boxes.xyxy,
        confidence=boxes.confidence.astype(np.float32),
        class_id=boxes.query.astype(np.int64),
        names=[names[query] for query in boxes.query],
        corners=poses.corners(np.reshape(pose_of_each, (-1, 5))),
    )
    width, height = counted.footage.size[0].tolist()
    page = int(counted.footage.index[0])
    is_whole = "roi" not in counted.footage.search_options
    return SearchedPage(page, (width, height), detections, dict(enumerate(names)), is_whole)
