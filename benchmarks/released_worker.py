"""Times the jobs that benchmarks/released.py writes to it, one on a line.

It also runs on an earlier commit's package, so it uses only what that has too.
"""

import functools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from jnn_deploy import Detector, Query

_CLIP_SECONDS = 3.2
_CLIP_QUERIES = 12


@functools.cache
def detector_in(backend: str, precision: str, model: str | None = None) -> Detector:
    return Detector(model, backend=backend, precision=precision, device="cpu")


@functools.cache
def described(detector: Detector, words: str) -> Query:
    return detector.describe(words)


@functools.cache
def queries_of(folder: Path, stem: str, count: int) -> list[Query]:
    return [Query.of(folder / f"{stem}{number}.png") for number in range(count)]


def time_search(folder: Path, backend: str, precision: str, count: int) -> tuple[float, Detector]:
    detector = detector_in(backend, precision)
    queries = queries_of(folder, "sample", count)
    frame = np.array(Image.open(folder / "frame.png"))
    detector.engine.seconds.clear()
    began = time.perf_counter()
    detector.detect(frame, queries, exclusive=True)
    return time.perf_counter() - began, detector


def time_clip(folder: Path, backend: str, clip: str) -> tuple[float, Detector]:
    detector = detector_in(backend, "auto")
    queries = queries_of(folder, clip, _CLIP_QUERIES)
    path = folder / f"{clip}.mp4"
    began = time.perf_counter()
    results = detector.stream(path, queries, track=True, exclusive=True, end=_CLIP_SECONDS)
    frames = sum(1 for _ in results)
    return (time.perf_counter() - began) / frames, detector


def time_words(folder: Path, backend: str, words: str) -> tuple[float, Detector]:
    detector = detector_in(backend, "auto", "kinds")
    query = described(detector, words)
    frame = np.array(Image.open(folder / "frame.png"))
    detector.engine.seconds.clear()
    began = time.perf_counter()
    detector.detect(frame, query, exclusive=True)
    return time.perf_counter() - began, detector


def boxes_in(folder: Path, backend: str, labelled: str) -> list[list[list[float]]]:
    """For each frame of a whole clip, rows of x1, y1, x2, y2, confidence and class_id."""
    queries = queries_of(folder, labelled, _CLIP_QUERIES)
    path = folder / f"{labelled}.mp4"
    results = detector_in(backend, "auto").stream(path, queries, track=True, exclusive=True)
    found = [result.detections for result in results]
    return [np.column_stack([x.xyxy, x.confidence, x.class_id]).tolist() for x in found]


def main(folder: Path) -> None:
    for line in sys.stdin:
        job = json.loads(line)
        if "labelled" in job:
            print(json.dumps(boxes_in(folder, **job)), flush=True)
            continue
        timed: Callable[..., tuple[float, Detector]] = time_search
        if "clip" in job:
            timed = time_clip
        elif "words" in job:
            timed = time_words
        seconds, detector = timed(folder, **job)
        stages = {name: round(1000 * spent, 1) for name, spent in detector.engine.seconds.items()}
        answer = {"seconds": seconds, "stages": stages, "engine": str(detector.engine)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
