"""Small labelled data sets, with known boxes."""

import json

import numpy as np
from PIL import Image

from tests.reference.make_case import image
from tests.support import spots


def pasting_folders(root):
    folders = {"patterns": root / "patterns", "photos": root / "photos"}
    for name, folder in folders.items():
        folder.mkdir()
        for n in range(12):
            image(*((48, 32) if name == "patterns" else (160, 120)), n).save(folder / f"{n}.png")
    return folders


def spot_photos(folder, count=12):
    """Photo n has one colour, in the first cell of row 1 + n % 2. Gives each one's name and box."""
    folder.mkdir(parents=True, exist_ok=True)
    labels = []
    for n in range(count):
        name, row = list(spots.COLOURS)[n % 3], 1 + n % 2
        Image.fromarray(spots.frame(**{name: (0, row)})[..., ::-1]).save(folder / f"{n}.png")
        labels.append((name, (0, 16 * row, 16, 16 * row + 16)))
    return labels


def coco(root, count=12, names=None):
    labels = spot_photos(root / "images", count)
    known = names or list(spots.COLOURS)
    content = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "width": 64, "height": 64} for n in range(count)
        ],
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(known)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": n % len(known) + 1, "bbox": [*box[:2], 16, 16]}
            for n, (_, box) in enumerate(labels)
        ],
    }
    (root / "labels.json").write_text(json.dumps(content, indent=1))
    return root / "labels.json"


def voc(root, count=12, names=None):
    (root / "Annotations").mkdir(parents=True)
    for n, (name, (x1, y1, x2, y2)) in enumerate(spot_photos(root / "JPEGImages", count)):
        (root / "Annotations" / f"{n}.xml").write_text(
            f"<annotation>\n<filename>{n}.png</filename>"
            "<size><width>64</width><height>64</height></size>\n"
            f"<object><name>{names[n % len(names)] if names else name}</name><bndbox>"
            f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
            "</bndbox></object></annotation>\n",
            encoding="utf-8",
        )
    return root


def class_folders(root, classes=6, each=3):
    """A class's pictures are one pattern under different noise."""
    for c in range(classes):
        (root / f"set{c % 2}" / f"class{c}").mkdir(parents=True)
        for n in range(each):
            noise = np.random.default_rng([c, n]).integers(-9, 9, (40, 40, 3))
            pixels = (np.asarray(image(40, 40, c)) + noise).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / f"set{c % 2}" / f"class{c}" / f"{n}.png")
    return root
