"""What counts in a report, as a data set to train on: in COCO's format, or in that of YOLO."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
from PIL import Image

from jnn_deploy._support.files import write_whole
from jnn_deploy.imaging.drawing import save_picture
from jnn_deploy.outputs.paths import PathTemplate
from jnn_deploy.report.footage import Footage

_CREDIT = "Model-labelled by jnn-deploy"


class DataSet:
    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._folder = folder
        self._names = names

    def add(self, footage: Footage, row: int, picture: Image.Image, stem: str) -> None:
        """Save that frame's picture, and label it with the frame's boxes."""
        file_name = f"{stem}.jpg"
        save_picture(picture, self._folder / "images" / file_name)
        self._label(footage, row, file_name)

    def add_without_picture(self, still: Footage) -> None:
        """Its file is gone. Its labels are still of use, under the source's own name."""
        self._label(still, 0, still.source)

    def save(self) -> None:
        raise NotImplementedError

    def _label(self, footage: Footage, row: int, file_name: str) -> None:
        raise NotImplementedError


class _CocoImage(TypedDict):
    id: int
    file_name: str
    width: int
    height: int


class _CocoAnnotation(TypedDict):
    id: int
    image_id: int
    category_id: int
    bbox: list[float]  # x, y, width and height
    area: float
    iscrowd: int
    score: float


class Coco(DataSet):
    """Its ids count from 1."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        super().__init__(folder, names)
        self._images: list[_CocoImage] = []
        self._annotations: list[_CocoAnnotation] = []

    def save(self) -> None:
        content = {
            "info": {"description": _CREDIT},
            "images": self._images,
            "annotations": self._annotations,
            "categories": [{"id": n, "name": name} for n, name in enumerate(self._names, 1)],
        }
        write_whole(self._folder / "instances.json", json.dumps(content).encode())

    def _label(self, footage: Footage, row: int, file_name: str) -> None:
        image_id = len(self._images) + 1
        width, height = footage.size[row].tolist()
        self._images.append(
            _CocoImage(id=image_id, file_name=file_name, width=width, height=height)
        )
        boxes = footage.boxes[footage.boxes.in_frame(row)]
        for n in range(len(boxes)):
            x1, y1, x2, y2 = boxes.xyxy[n].tolist()
            annotation = _CocoAnnotation(
                id=len(self._annotations) + 1,
                image_id=image_id,
                category_id=int(boxes.query[n]) + 1,
                bbox=[round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                area=round((x2 - x1) * (y2 - y1), 2),
                iscrowd=0,
                score=float(boxes.confidence[n]),
            )
            self._annotations.append(annotation)


class Yolo(DataSet):
    """As Ultralytics reads it. Its classes count from 0."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        super().__init__(folder, names)
        self._label_names = PathTemplate("{source}.txt")

    def add_without_picture(self, still: Footage) -> None:
        page = f"-{still.index[0]}" if still.index[0] else ""
        path = Path(still.source)
        name = self._label_names.path(f"./{path.with_stem(path.stem + page)}")
        self._label(still, 0, name.name)

    def save(self) -> None:
        lines = [
            f"# {_CREDIT}.",
            "# To score a model, move some pictures to a folder of their own, and name it as val.",
            "train: images",
            "val: images",
            "names:",
        ]
        for number, name in enumerate(self._names):
            lines.append(f"  {number}: {_yaml_string(name)}")
        write_whole(self._folder / "data.yaml", "\n".join([*lines, ""]).encode())

    def _label(self, footage: Footage, row: int, file_name: str) -> None:
        boxes = footage.boxes[footage.boxes.in_frame(row)]
        corners = (boxes.xyxy.reshape(-1, 2, 2) / footage.size[row]).clip(0, 1)
        centres_and_sides = np.hstack([corners.mean(1), corners[:, 1] - corners[:, 0]])
        lines = [
            f"{query} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
            for query, (x, y, width, height) in zip(boxes.query, centres_and_sides, strict=True)
        ]
        path = self._folder / "labels" / Path(file_name).with_suffix(".txt")
        write_whole(path, "".join(lines).encode())


def _yaml_string(text: str) -> str:
    """In ASCII. JSON's quoting is not enough: YAML does not join its surrogate pairs."""
    escaped = text.encode("unicode_escape").decode().replace('"', '\\"')
    return f'"{escaped}"'
