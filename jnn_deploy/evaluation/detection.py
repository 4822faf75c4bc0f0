"""A detector's AP, through pycocotools, and what it found, missed and made up."""

import contextlib
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jnn_deploy._support.progress import Progress, unwatched
from jnn_deploy.detections import Detections
from jnn_deploy.detector import Detector
from jnn_deploy.errors import require
from jnn_deploy.evaluation.trials import Trial

MOST_BOXES = 100  # for one query in one scene, as in COCO


class Outcome(NamedTuple):
    scene: int
    query: int
    box: list[float]
    score: float  # for a true box: that of the detection which found it, or 0


@dataclass(frozen=True)
class Precision:
    """In percent."""

    ap50: float
    ap: float
    by_class: dict[str, dict[str, float]]
    curve: list[float]  # at IoU 0.5 and recalls of 0 to 1, averaged over the classes


@dataclass(frozen=True)
class Scores:
    all_pairs: Precision
    positive_pairs: Precision  # only where the scene holds the query's class
    hits: list[Outcome]  # these three are at IoU 0.5, best first
    alarms: list[Outcome]
    truths: list[Outcome]
    pairs: int

    def at(self, threshold: float) -> dict[str, float]:
        hits, alarms = (sum(o.score > threshold for o in part) for part in (self.hits, self.alarms))
        return {
            "threshold": threshold,
            "precision": hits / max(1, hits + alarms),
            "recall": hits / max(1, len(self.truths)),
            "f1": 2 * hits / max(1, hits + alarms + len(self.truths)),
            "false_alarms_a_pair": alarms / self.pairs,
        }

    def best_threshold(self) -> float:
        """The one with the highest F1 on all pairs."""
        scores = np.array([o.score for o in (*self.hits, *self.alarms)])
        if not len(self.hits):
            return 0.5
        order = np.argsort(-scores, kind="stable")
        ranked = np.append(scores[order], 0)
        f1 = np.cumsum(order < len(self.hits)) / (np.arange(len(order)) + 1 + len(self.truths))
        last = int(np.argmax(f1 * (ranked[:-1] > ranked[1:])))  # a threshold cannot part a tie
        return float(ranked[last : last + 2].mean())


def evaluate(
    detector: Detector,
    trial: Trial,
    conf: float = 0.001,
    progress: Progress = unwatched,
    **options: Any,
) -> Scores:
    """Every query on every scene. `options` go to `Detector.detect`."""
    require("pycocotools", "train", "Evaluating a detector")
    found = []
    for scene in trial.scenes:
        found.append(detector.detect(scene.image, trial.queries, conf, **options))
        progress(len(found), len(trial.scenes))
    return score(trial, found)


def score(trial: Trial, found: Sequence[Detections]) -> Scores:
    places = {query.name: n for n, query in enumerate(trial.queries)}
    truths, guesses = [], []
    for number, (scene, boxes) in enumerate(zip(trial.scenes, found, strict=True)):
        for name, box, ignored in scene.things:
            if name in places and name not in scene.barred:
                truths.append(_record(number, places[name], box, iscrowd=int(ignored)))
        for name in places.keys() - scene.barred:
            best = np.flatnonzero(boxes.class_id == places[name])[:MOST_BOXES]
            rows = zip(boxes.xyxy[best].tolist(), boxes.confidence[best].tolist(), strict=True)
            guesses += [_record(number, places[name], box, score=value) for box, value in rows]
    present = {(t["image_id"], t["category_id"]) for t in truths if not t["iscrowd"]}
    on_positives = [dict(g) for g in guesses if (g["image_id"], g["category_id"]) in present]
    every, positive = (_coco(trial, truths, boxes) for boxes in (guesses, on_positives))
    pairs = sum(len(places.keys() - scene.barred) for scene in trial.scenes)
    precisions = _precision(every, list(places)), _precision(positive, list(places))
    return Scores(*precisions, *_outcomes(every.evalImgs, truths, guesses), pairs)


def _record(scene: int, query: int, box: Sequence[float], **rest: Any) -> dict[str, Any]:
    x, y, w, h = box[0], box[1], box[2] - box[0], box[3] - box[1]
    return {"image_id": scene, "category_id": query, "bbox": [x, y, w, h], "area": w * h, **rest}


def _coco(trial: Trial, truths: list[Any], guesses: list[Any]) -> Any:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    sides = []
    with contextlib.redirect_stdout(io.StringIO()):
        for records in (truths, guesses):
            sides.append(COCO())
            sides[-1].dataset = {
                "images": [{"id": n} for n in range(len(trial.scenes))],
                "categories": [{"id": n} for n in range(len(trial.queries))],
                "annotations": [{"id": n, **record} for n, record in enumerate(records, start=1)],
            }
            sides[-1].createIndex()
        run = COCOeval(*sides, "bbox")
        run.params.areaRng, run.params.areaRngLbl = [[0, 1e12]], ["all"]
        run.params.maxDets = [MOST_BOXES]
        run.evaluate()
        run.accumulate()
    return run


def _precision(run: Any, names: list[str]) -> Precision:
    table = run.eval["precision"][..., 0, 0] * 100  # [IoU, recall, class]; negative if no true box
    present = np.flatnonzero(table[0, 0] >= 0)
    by_class = {
        names[n]: {"ap50": float(table[0, :, n].mean()), "ap": float(table[:, :, n].mean())}
        for n in present
    }
    table = table[:, :, present]
    return Precision(
        float(table[0].mean()), float(table.mean()), by_class, table[0].mean(1).tolist()
    )


def _outcomes(
    matched: Iterable[Any], truths: list[Any], guesses: list[Any]
) -> tuple[list[Outcome], list[Outcome], list[Outcome]]:
    def outcome(record: dict[str, Any], value: float) -> Outcome:
        x, y, w, h = record["bbox"]
        return Outcome(record["image_id"], record["category_id"], [x, y, x + w, y + h], value)

    hits, alarms, known = list[Outcome](), list[Outcome](), list[Outcome]()
    for pair in filter(None, matched):
        for n, match, ignored in zip(
            pair["dtIds"], pair["dtMatches"][0], pair["dtIgnore"][0], strict=True
        ):
            if not ignored:
                (hits if match else alarms).append(outcome(guesses[n - 1], guesses[n - 1]["score"]))
        for n, match, ignored in zip(
            pair["gtIds"], pair["gtMatches"][0], pair["gtIgnore"], strict=True
        ):
            if not ignored:
                known.append(
                    outcome(truths[n - 1], guesses[int(match) - 1]["score"] if match else 0)
                )
    for outcomes in (hits, alarms, known):
        outcomes.sort(key=lambda each: -each.score)
    return hits, alarms, known
