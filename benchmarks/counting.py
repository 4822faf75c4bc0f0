"""Counting from one box on DATA/counts, beside OpenCV's matchTemplate.

A correction is what a person would do first: add a missed thing, or remove a wrong one.
"""

import json
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from benchmarks import sets, setting
from benchmarks.points import f1, matches, template_matches
from jnn_deploy import Detections, Detector
from jnn_deploy.cli import common
from jnn_deploy.counting.examples import checked_boxes
from jnn_deploy.counting.tally import Tally
from jnn_deploy.imaging.images import to_picture

_DIFFERING = "sheep"  # the photo whose objects are not all alike
_CORRECTIONS = 5


def corrected(
    detector: Detector, photo: Image.Image, box: Any, dots: Any
) -> tuple[Detections, float]:
    """And the median seconds of a correction."""
    boxes = checked_boxes(box, photo.size, "box")
    tally = Tally(detector, photo, boxes)
    found = tally.count()
    added = list[Any]()
    removed = list[Any]()
    seconds = [0.0]
    half = np.subtract(box[2:], box[:2]) / 2
    rng = np.random.default_rng(0)
    for _ in range(_CORRECTIONS):
        right, free = matches(found.xyxy, dots)
        if free.sum() > (~right).sum():
            dot = dots[rng.choice(np.flatnonzero(free))]
            added.append((*(dot - half), *(dot + half)))
        elif not right.all():
            removed.append(found.xyxy[rng.choice(np.flatnonzero(~right))])
        start = time.perf_counter()
        found = tally.count(added, removed)
        seconds.append(time.perf_counter() - start)
    return found, float(np.median(seconds))


@click.command(cls=common.Command, help=__doc__)
@sets.data_argument
@click.option("--quick", is_flag=True, help="No corrections and no OpenCV.")
@common.engine_options
@setting.out_option
def main(data: Path, quick: bool, out: Path, **choices: Any) -> None:
    folder = data / "counts"
    rows = {}
    by_kind = {}
    with Detector(**choices) as detector:
        for name, labels in json.loads((folder / "dots.json").read_bytes()).items():
            photo = to_picture(next(folder.rglob(name)))
            box = labels["example"]
            dots = np.array(labels["dots"])
            start = time.perf_counter()
            found = detector.count(photo, [box])
            rows[name] = {
                "seconds": time.perf_counter() - start,
                "F1": f1(found.xyxy, dots),
                "error, %": 100 * abs(len(found) / len(dots) - 1),
            }
            if not quick:
                found, seconds = corrected(detector, photo, box, dots)
                theirs, _ = template_matches(photo, [photo.crop(box)], 0.6)
                rows[name] |= {
                    "F1, corrected": f1(found.xyxy, dots),
                    "seconds a correction": seconds,
                    "matchTemplate F1": f1(theirs, dots),
                    "matchTemplate error, %": 100 * abs(len(theirs) / len(dots) - 1),
                }
            if name.startswith(_DIFFERING):
                found = detector.count(photo, [box], match="kind")
                by_kind[name] = {"F1": round(f1(found.xyxy, dots), 2)}
        about = {"": {"engine": str(detector.engine)}}
    for summary in (np.mean, np.median):
        own = [row for name, row in rows.items() if "." in name]
        rows[summary.__name__] = {key: float(summary([row[key] for row in own])) for key in own[0]}
    rounded = {name: {key: round(x, 2) for key, x in row.items()} for name, row in rows.items()}
    setting.report(out / "counting.json", {"photo": rounded, "by kind": by_kind, "run": about})


if __name__ == "__main__":
    main()
