"""The kinds model on DATA/kinds: accuracy, time against transformers, and following.

Every query runs on every photo, with no options unless --exclusive is given.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks import sets, setting
from jnn_deploy import Detections, Detector, Query
from jnn_deploy.bundle.manifest import Manifest
from jnn_deploy.bundle.named import MODELS
from jnn_deploy.cli import common
from jnn_deploy.evaluation import detection, trials
from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.geometry.postprocess import select
from jnn_deploy.imaging.images import to_picture

PARTS = ("accuracy", "transformers", "speed", "following")
_CLIPS = {"car-detection": "car", "bottle-detection": "bottle"}


def scored(
    detector: Detector, trial: trials.Trial, exclusive: bool | None = None
) -> dict[str, float]:
    scores = detection.evaluate(detector, trial, exclusive=exclusive)
    return {
        "AP50": round(scores.all_pairs.ap50, 1),
        "AP50, positive pairs": round(scores.positive_pairs.ap50, 1),
        "F1": round(100 * scores.at(0.5)["f1"], 1),
    }


def eager() -> tuple[Any, Any]:
    from transformers import OwlViTForObjectDetection, OwlViTProcessor

    hub = str(MODELS["kinds"].hub)
    return OwlViTForObjectDetection.from_pretrained(hub), OwlViTProcessor.from_pretrained(hub)


def image_guided(trial: trials.Trial) -> dict[str, float]:
    """The steps of `image_guided_detection`, with each picture embedded once and not per pair."""
    import torch
    from transformers.image_transforms import center_to_corners_format

    model, processor = eager()

    def embedded(picture: Any) -> tuple[Any, Any]:
        grid = model.image_embedder(processor(images=picture, return_tensors="pt").pixel_values)[0]
        return grid.flatten(1, 2), grid

    found = []
    with torch.inference_mode():
        vectors = [model.embed_image_query(*embedded(q.pictures[0]))[0] for q in trial.queries]
        for scene in trial.scenes:
            photo = to_picture(scene.image)
            cells, grid = embedded(photo)
            logits, query = model.class_predictor(cells, torch.cat(vectors, 1))[0][0].max(1)
            boxes: Any = center_to_corners_format(model.box_predictor(cells, grid)[0])
            columns = boxes.numpy() * (photo.size * 2), logits.numpy() / 10, query.numpy()
            rows = select([row.make_rows(*columns, np.zeros(len(boxes), int))], 0.3, exclusive=True)
            found.append(Detections.from_rows(rows, [query.name for query in trial.queries]))
    return {"AP50": round(detection.score(trial, found).all_pairs.ap50, 1)}


def variant(manifest: Manifest) -> str:
    """What sets it apart from the default export, as a part of a file's name."""
    size = manifest.settings["size"]
    suffix = "" if size == 768 else f".{size}"
    if manifest.settings["oblong"]:
        suffix += ".oblong"
    return suffix


def speed(model: Path, others: Sequence[Path], queries: list[Query], runs: int) -> setting.Rows:
    import torch

    network, processor = eager()
    frame = setting.frame(setting.HD)
    pixels = processor(images=to_picture(frame), return_tensors="pt").pixel_values

    def frame_branch() -> None:
        with torch.inference_mode():
            grid = network.image_embedder(pixels)[0]
            network.box_predictor(grid.flatten(1, 2), grid)
            network.class_predictor(grid.flatten(1, 2))

    calls: dict[str, Callable[[], Any]] = {"transformers' frame branch": frame_branch}
    for precision, count in (("fp32", 1), ("auto", 1), ("auto", len(queries))):
        detector = Detector(model, precision=precision, device="cpu")
        name = f"{detector.engine.precision}, {count} queries"
        calls[name] = partial(detector.bind(queries[:count]), frame)
    for detector in (Detector(other, device="cpu") for other in others):
        name = f"{detector.engine.precision}{variant(detector.manifest)}, 1 queries"
        calls[name] = partial(detector.bind(queries[:1]), frame)
    times = setting.medians(calls, runs)
    slowest = times["transformers' frame branch"]
    return {name: {"ms": round(ms, 1), "x": round(slowest / ms, 2)} for name, ms in times.items()}


def following(detector: Detector, clip: Path, words: str, seconds: float) -> dict[str, float]:
    """Every frame is followed. Every fourth is searched, and its time counted four times."""
    runs = []
    for options in ({"track": True}, {"search_every": 0, "stride": 4}):
        query = detector.describe(words)
        began = time.perf_counter()
        stream = detector.stream(clip, query, end=seconds, **options)
        found = [result.detections.xyxy for result in stream]
        runs.append((found, len(found) / (time.perf_counter() - began)))
    (followed, fps), (searched, searching_fps) = runs
    pairs = zip(searched, followed[::4], strict=True)
    kept = np.concatenate([overlap(a, b).max(1, initial=0) >= 0.5 for a, b in pairs])
    speeds = {"fps": round(fps, 1), "x": round(fps / searching_fps, 1)}
    return speeds | {"boxes": len(kept), "kept, %": round(100 * kept.mean(), 1)}


@click.command(cls=common.Command, help=__doc__)
@sets.data_argument
@click.argument("part", type=click.Choice(PARTS))
@click.option("--engine", "model", type=Path, help="A bundle. Default: that of jnn-export kinds.")
@click.option("--beside", type=Path, multiple=True, help="Further bundles to time.")
@click.option("--backend", default="auto")
@click.option("--precision", default="auto")
@click.option("--photos", type=int, help="For accuracy: only this many.")
@click.option("--exclusive", is_flag=True, help="For accuracy: one query for each object.")
@setting.runs_option
@setting.out_option
def main(
    data: Path,
    part: str,
    model: Path | None,
    beside: Sequence[Path],
    photos: int | None,
    exclusive: bool,
    runs: int,
    out: Path,
    **choices: Any,
) -> None:
    model = model or MODELS["kinds"].manifest()
    trial = sets.trial(data, "kinds", photos)
    pictures = replace(trial, queries=[Query.of(query, match="kind") for query in trial.queries])
    rows: setting.Rows
    if part == "transformers":
        rows = {"image_guided_detection": image_guided(trial)}
    elif part == "speed":
        rows = speed(model, beside, pictures.queries, runs)
    else:
        with Detector(model, **choices) as detector:
            if part == "accuracy":
                part = f"{detector.engine.backend.name}.{detector.engine.precision}"
                part += variant(detector.manifest)
                if photos:
                    part += f".{photos}"
                if exclusive:
                    part += ".exclusive"
                rows = {
                    "pictures": scored(detector, pictures, exclusive),
                    "names": scored(detector, trial.by_name(), exclusive),
                }
            else:
                clips = {name: data / "videos" / f"{name}.mp4" for name in _CLIPS}
                rows = {n: following(detector, clips[n], w, 20) for n, w in _CLIPS.items()}
    setting.report(out / f"kinds.{part}.json", {part: rows})


if __name__ == "__main__":
    main()
