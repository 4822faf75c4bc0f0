"""Readers of labelled data. What jnn-train reads, jnn-eval reads."""

from collections.abc import Sequence
from pathlib import Path

from jnn_deploy.datasets.boxes import Annotated
from jnn_deploy.datasets.coco import read_coco
from jnn_deploy.datasets.voc import annotation_files, read_voc
from jnn_deploy.errors import JnnError


def has_boxes(path: Path) -> bool:
    return (
        bool(annotation_files(path)) if path.is_dir() else path.suffix.lower() in (".json", ".txt")
    )


def read_annotated(paths: Sequence[Path], images: Path | None = None) -> Annotated:
    """COCO JSON files and VOC folders or lists, as one data set."""
    parts = []
    for path in paths:
        if not has_boxes(path):
            state = "has no annotations" if path.exists() else "does not exist"
            raise JnnError(
                f"{path} {state}", "give a COCO .json file or a folder of VOC .xml files"
            )
        parts.append((read_coco if path.suffix.lower() == ".json" else read_voc)(path, images))
    photos = {photo.path: photo for part in parts for photo in part.photos}
    return Annotated(list(photos.values()), [note for part in parts for note in part.notes])
