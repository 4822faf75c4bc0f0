"""What is still found in a clip after --blur, on every frame and at a threshold of 0.2.

Three clips are real. In the fourth, logos of DATA are pasted on one of those for under a second
each. Some of them fade in and out, and some move.
"""

import tempfile
from pathlib import Path

import click

from benchmarks import sets, setting, showings
from jnn_deploy import Detector, Query
from jnn_deploy.cli.common import Command
from jnn_deploy.video import VideoWriter

CONF = 0.2
_PASTED_FRAMES = 160


def boxes_found(detector: Detector, clip: Path, queries: list[Query], end: float | None) -> int:
    stream = detector.stream(clip, queries, CONF, search_every=0, end=end)
    return sum(len(result.detections) for result in stream)


def compared(
    detector: Detector, clip: Path, queries: list[Query], end: float | None = None
) -> dict[str, int]:
    frames = 0
    with tempfile.TemporaryDirectory() as folder:
        blurred = Path(folder, "blurred.mp4")
        with VideoWriter(blurred) as writer:
            for result in detector.stream(clip, queries, blur=True, end=end):
                writer.write(result)
                frames += 1
        return {
            "frames": frames,
            "boxes before": boxes_found(detector, clip, queries, end),
            "boxes after": boxes_found(detector, blurred, queries, end),
        }


@click.command(cls=Command, help=__doc__)
@sets.data_argument
@setting.out_option
def main(data: Path, out: Path) -> None:
    bottles = data / "videos/bottle-detection.mp4"
    cars = data / "videos/car-detection.mp4"
    people = data / "videos/one-by-one-person-detection.mp4"
    bottle = Query.of(bottles, time=2, box=(283, 106, 345, 312))
    car = Query.of(cars, time=6, box=(265, 125, 445, 425))
    logos = sets.trial(data, "logos", 1).queries[:4]
    rows = {}
    with tempfile.TemporaryDirectory() as folder, Detector() as detector:
        rows["bottles, by picture"] = compared(detector, bottles, [bottle])
        rows["cars, by picture"] = compared(detector, cars, [car])
        rows["people, by words"] = compared(detector, people, [Query.described("a person")], end=15)
        pasted = Path(folder, "logos.mp4")
        views = showings.views_of(people, 40, _PASTED_FRAMES)
        showings.write_clip(views, showings.plan_showings(logos, _PASTED_FRAMES), pasted)
        rows["pasted logos"] = compared(detector, pasted, logos)
    setting.report(out / "blur.json", {"clip": rows})


if __name__ == "__main__":
    main()
