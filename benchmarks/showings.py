"""Brief showings in 1080p files: how many tracking finds, beside searching every frame.

Logos of DATA are pasted for 0.2 to 0.6 s each, at random places and sizes. Some fade in and out,
and some move. The backgrounds are a pan over photos, and a real clip in which people walk.
"""

import itertools
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import click
import numpy as np
from PIL import Image

from benchmarks import following, sets, setting
from jnn_deploy import Detections, Detector, Query
from jnn_deploy.cli.common import Command
from jnn_deploy.geometry.boxes import overlap

_LENGTHS = (5, 16)  # frames: the least, and one more than the most
_SIZES = (40, 200)  # pixels
_STARTS_EVERY = 4  # frames
_SPEED = 8  # pixels a frame, at most, along each axis
_QUERIES = 12
_LANES = 6  # columns of the frame, which showings take in turn so that none covers another


class Showing(NamedTuple):
    query: Query
    picture: Image.Image
    frames: range
    corner: np.ndarray  # in its first frame
    velocity: np.ndarray
    fades: bool

    def box(self, frame: int) -> np.ndarray:
        corner = np.round(self.corner + self.velocity * (frame - self.frames.start))
        return np.concatenate([corner, corner + self.picture.size]).astype(np.float32)

    def draw(self, view: Image.Image, frame: int) -> None:
        from_end = min(frame - self.frames.start, self.frames.stop - 1 - frame)
        opacity = min(1, (from_end + 1) / 3) if self.fades else 1
        mask = Image.new("L", self.picture.size, round(255 * opacity))
        left, top, _, _ = self.box(frame).astype(int).tolist()
        view.paste(self.picture, (left, top), mask)

    def frames_found(self, found: list[Detections]) -> int:
        count = 0
        for frame in self.frames:
            near = overlap(self.box(frame)[None], found[frame].xyxy)[0] >= 0.5
            count += bool((near & (np.array(found[frame].names, str) == self.query.name)).any())
        return count


def plan_showings(queries: list[Query], frames: int) -> list[Showing]:
    rng = np.random.default_rng(0)
    showings = []
    lane_width = (setting.HD[0] - 200) / _LANES
    for number, first in enumerate(range(1, frames - _LENGTHS[1], _STARTS_EVERY)):
        query = queries[rng.integers(len(queries))]
        picture = query.pictures[0].convert("RGB")
        zoom = np.exp(rng.uniform(*np.log(_SIZES))) / max(picture.size)
        start = first + int(rng.integers(_STARTS_EVERY))
        kind = rng.choice(["plain", "plain", "fades", "moves"])
        left = 100 + lane_width * (number % _LANES)
        showings.append(
            Showing(
                query=query,
                picture=picture.resize((round(picture.width * zoom), round(picture.height * zoom))),
                frames=range(start, min(start + int(rng.integers(*_LENGTHS)), frames)),
                corner=np.array([left + rng.uniform(0, 50), rng.uniform(130, 750)]),
                velocity=rng.uniform(-_SPEED, _SPEED, 2) * (kind == "moves"),
                fades=kind == "fades",
            )
        )
    return showings


def views_of(clip: Path, first: int, count: int) -> Iterator[Image.Image]:
    with av.open(str(clip)) as file:
        for frame in itertools.islice(file.decode(video=0), first, first + count):
            yield frame.to_image().resize(setting.HD)


def write_clip(views: Iterable[Image.Image], showings: list[Showing], path: Path) -> None:
    with av.open(str(path), "w") as file:
        stream: Any = file.add_stream("libx264", following.RATE, {"preset": "veryfast"})
        stream.width, stream.height = setting.HD
        for frame, view in enumerate(views):
            for showing in showings:
                if frame in showing.frames:
                    showing.draw(view, frame)
            file.mux(stream.encode(av.VideoFrame.from_image(view)))
        file.mux(stream.encode())


def compared(
    finder: Detector, clip: Path, queries: list[Query], showings: list[Showing]
) -> dict[str, float]:
    """A showing counts if searching every frame finds it for 0.2 s or more."""
    began = time.perf_counter()
    tracked = [result.detections for result in finder.stream(clip, queries)]
    seconds = time.perf_counter() - began
    searched = [result.detections for result in finder.stream(clip, queries, search_every=0)]
    ours = np.array([showing.frames_found(tracked) for showing in showings])
    reference = np.array([showing.frames_found(searched) for showing in showings])
    counts = reference >= _LENGTHS[0]
    return {
        "showings": int(counts.sum()),
        "found": int((ours[counts] > 0).sum()),
        "frames, search_every=0": int(reference[counts].sum()),
        "frames": int(ours[counts].sum()),
        "frames of all pasted, search_every=0": int(reference.sum()),
        "frames of all pasted": int(ours.sum()),
        "ms a frame": round(1000 * seconds / len(tracked), 1),
    }


@click.command(cls=Command, help=__doc__)
@sets.data_argument
@click.option("--shots", default=8, help="Of 40 frames, in each clip.")
@setting.out_option
def main(data: Path, shots: int, out: Path) -> None:
    queries = sets.trial(data, "logos", 1).queries[:_QUERIES]
    frames = shots * following.SHOT
    showings = plan_showings(queries, frames)
    rows = {}
    with tempfile.TemporaryDirectory() as folder, Detector(device="cpu") as finder:
        pan = Path(folder, "pan.mp4")
        following.write_clip(sets.trial(data, "signs", shots), pan)
        backgrounds = {
            "a pan": views_of(pan, 0, frames),
            "people walking": views_of(data / "videos/one-by-one-person-detection.mp4", 40, frames),
        }
        for name, views in backgrounds.items():
            clip = Path(folder, "showings.mp4")
            write_clip(views, showings, clip)
            rows[name] = compared(finder, clip, queries, showings)
    setting.report(out / "showings.json", {"background": rows})


if __name__ == "__main__":
    main()
