"""The shipped detector at its default threshold: recall by size in 1080p frames, and false alarms.

DATA is a COCO file with a folder queries/ beside it. Its photos are scaled so that the thing has
each size, and are pasted in fours on the PHOTOS, which should show none of the things.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np
from PIL import Image

from benchmarks import setting
from jnn_deploy import Detector
from jnn_deploy.cli.common import Command
from jnn_deploy.datasets import read_annotated
from jnn_deploy.datasets.boxes import Photo, Thing
from jnn_deploy.evaluation import detection, trials
from jnn_deploy.imaging.images import list_images, to_picture

SIZES = (32, 64, 128, 256)
TILES = (None, 640, 320)


def scenes(photos: Sequence[Photo], grounds: Sequence[Path], count: int) -> Iterator[trials.Scene]:
    """Each quarter of a frame holds one size. Every size gets the same things."""
    rng = np.random.default_rng(0)
    single = [photo for photo in photos if len(photo.things) == 1]
    chosen = [single[n] for n in rng.permutation(len(single))[:count]]
    for number in range(len(chosen)):
        frame, things = to_picture(grounds[number % len(grounds)]).resize(setting.HD), []
        for step, (size, quarter) in enumerate(zip(SIZES, rng.permutation(4), strict=True)):
            photo = chosen[(number + step) % len(chosen)]
            box = np.reshape(photo.things[0].box, (2, 2))
            zoom, reach = size / np.ptp(box, axis=0).max(), 0.9 * size
            scaled = to_picture(photo.path).resize(
                np.ceil(np.multiply(photo.size, zoom)).astype(int).tolist(),
                Image.Resampling.LANCZOS,
            )
            low, high = (
                np.clip(box.mean(0) * zoom + x, 0, scaled.size).round() for x in (-reach, reach)
            )
            at = np.multiply(divmod(quarter, 2), (960, 540)) + rng.integers(
                (960, 540) - (high - low)
            )
            frame.paste(scaled.crop((*low, *high)), tuple(at.tolist()))
            things.append(Thing(photo.things[0].name, tuple((box * zoom - low + at).ravel())))
        yield trials.Scene(frame, things)


@click.command(cls=Command, help=__doc__)
@click.argument("data", type=Path)
@click.argument("photos", type=Path)
@click.option("--frames", default=40)
@setting.out_option
def main(data: Path, photos: Path, frames: int, out: Path) -> None:
    labelled = read_annotated([data])
    plain = trials.from_annotations(labelled, data.with_name("queries"))
    pasted = list(scenes(labelled.photos, list_images(photos), frames))
    recall = {}
    with Detector(precision="fp32") as detector:
        conf = detector.manifest.conf
        for tile in TILES:
            scores = detection.evaluate(
                detector, trials.Trial(plain.queries, pasted), conf, tile=tile
            )
            sides = [
                round(max(np.subtract(o.box[2:], o.box[:2]))) for o in scores.truths if o.score
            ]
            row = {
                f"{size} px, %": round(100 * sides.count(size) / len(pasted), 1) for size in SIZES
            }
            alarms = round(scores.at(conf)["false_alarms_a_pair"], 3)
            recall[f"tile {tile}" if tile else "no tiles"] = row | {"false alarms a pair": alarms}
        whole = detection.evaluate(detector, plain, conf).at(conf)
    as_they_are = {"no tiles": {name: round(value, 3) for name, value in whole.items()}}
    setting.report(
        out / "small_things.json", {"recall": recall, "the photos as they are": as_they_are}
    )


if __name__ == "__main__":
    main()
