"""Fit the few numbers that `kinds` adds to OWL-ViT, on labelled photos in COCO's format.

    python -m export.kinds_head coco/instances.json

They are the mean vector of a region, and for each way of giving a query a gain and an offset. The
gain makes a logit a probability's, and the offset puts 0.5 at the best F-measure that counts a
false box double.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

from jnn_deploy import Detector, Query
from jnn_deploy.bundle.named import MODELS
from jnn_deploy.cli.common import Command, say
from jnn_deploy.datasets import read_annotated
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.torch import Torch
from jnn_deploy.export.fetching import fetched
from jnn_deploy.geometry.boxes import overlap
from jnn_deploy.geometry.rows import CEILING, Floats
from jnn_deploy.imaging.images import to_picture
from jnn_deploy.imaging.preprocess import prepare
from jnn_deploy.models.checkpoint import load_model

HEAD = Path(str(resources.files("jnn_deploy.models.kinds") / "head.json"))
PICTURE = {"nouns": 1.0, "picture": 3.0, "objectness": 0.3}
RANKING = {"pictures": PICTURE, "in_photos": PICTURE, "descriptions": {"words": 1.0}}
_LEAST_SIDE, _REGIONS = 40, 64


class Remembering(Torch):
    """Each frame is embedded once."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._seen: dict[int, list[Floats]] = {}

    def run(self, role: str, feeds: Mapping[str, Any], one_core: bool = False) -> list[Floats]:
        if role != "frame":
            return super().run(role, feeds)
        if (key := hash(feeds["frames"].tobytes())) not in self._seen:
            self._seen[key] = super().run(role, feeds)
        return self._seen[key]


def mean_vector(engine: CpuEngine, photos: list[Any]) -> Floats:
    best = []
    for photo in photos:
        pixels = prepare(to_picture(photo.path), engine.manifest.frame_input)[None]
        regions = engine.run("frame", {"frames": pixels})
        best.append(regions["vectors"][np.argsort(-regions["facts"][:, 2])[:_REGIONS]])
    return np.concatenate(best).mean(0)


def examples(photos: list[Any]) -> dict[str, tuple[Any, Any]]:
    """For each class that is in two photos, one of its larger things and the photo that has it."""
    things = defaultdict(list)
    for photo in photos:
        for name, box, crowd in photo.annotations:
            if not crowd and min(box[2] - box[0], box[3] - box[1]) >= _LEAST_SIDE:
                things[name].append((photo, box))
    rng = np.random.default_rng(0)
    return {
        name: own[rng.integers(len(own))]
        for name, own in things.items()
        if len({id(photo) for photo, _ in own}) > 1
    }


def outcomes(
    detector: Detector, photos: list[Any], known: Any, way: str
) -> tuple[Floats, Any, int]:
    """Each box's logit and whether it is right, and the number of things."""
    queries = []
    for name, (photo, box) in known.items():
        cut = Query.of(photo.path, name, box=box, match="kind")
        alone = Query.of(cut.pictures[0], name, match="kind")
        queries.append({"pictures": alone, "in_photos": cut}.get(way) or Query.described(name))
    logits, right, things = [], [], 0
    for photo in photos:
        fair = [query for query in queries if known[query.name][0] is not photo]
        found = detector.detect(photo.path, fair, 0.002)
        for query in fair:
            boxes = [(box, crowd) for name, box, crowd in photo.annotations if name == query.name]
            if any(crowd for _, crowd in boxes):
                continue
            free = np.reshape([box for box, _ in boxes], (-1, 4)).astype(np.float32)
            things += len(free)
            own = found[np.array(found.names) == query.name]
            for box, score in zip(own.xyxy, own.confidence, strict=True):
                overlaps = overlap(box[None], free)[0]
                right.append(overlaps.max(initial=0) >= 0.5)
                free = np.delete(free, overlaps.argmax(), 0) if right[-1] else free
                logits.append(CEILING * np.arctanh(np.log(score / (1 - score)) / CEILING))
    return np.array(logits, np.float32), np.array(right), things


def calibrated(
    ranking: dict[str, float], logits: Floats, right: Any, things: int
) -> dict[str, float]:
    terms, line = np.column_stack([logits, np.ones(len(logits))]), np.zeros(2)
    for _ in range(25):  # Newton's method for a logistic regression
        chance = 1 / (1 + np.exp(-terms @ line))
        line += np.linalg.solve(
            (terms.T * chance * (1 - chance)) @ terms, terms.T @ (right - chance)
        )
    order = np.argsort(-logits)
    measure = right[order].cumsum() / (2 * np.arange(1, len(order) + 1) + things)
    threshold = np.median(logits[order][measure > 0.98 * measure.max()])
    weights = {name: line[0] * weight for name, weight in ranking.items()}
    return {
        name: round(float(x), 3) for name, x in (weights | {"bias": -line[0] * threshold}).items()
    }


@click.command(cls=Command, help=__doc__)
@click.argument("labels", type=Path)
@click.option("--precision", default="fp32", help="bf16 is faster on a CPU that has it.")
@click.option("--out", type=Path, default=HEAD)
def main(labels: Path, precision: str, out: Path) -> None:
    logging.getLogger("jnn_deploy").setLevel(logging.WARNING)
    model: Any = load_model(fetched(MODELS["kinds"].hub or "")).model
    model.head["weights"] = RANKING
    engine = CpuEngine(Remembering(model, precision, torch.get_num_threads()))
    photos = list(read_annotated([labels]).photos)
    mean = mean_vector(engine, photos)
    model.mean.copy_(torch.from_numpy(mean))
    detector, known, weights = Detector(engine), examples(photos), {}
    for way, ranking in RANKING.items():
        weights[way] = calibrated(ranking, *outcomes(detector, photos, known, way))
        say(f"{way}: {weights[way]}")
    head = {"weights": weights, "mean": [round(x, 4) for x in mean.tolist()]}
    out.write_text(json.dumps(head) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
