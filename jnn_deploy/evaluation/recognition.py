"""A recognizer's one-shot accuracy, and the JNN paper's measures on pairs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.datasets.classes import Classes, Sample, list_files
from jnn_deploy.errors import JnnError
from jnn_deploy.query import Query
from jnn_deploy.recognizer import Recognizer

THRESHOLDS = 20


class Episode(NamedTuple):
    image: Sample
    examples: tuple[Sample, ...]
    answer: int


class Accuracy(NamedTuple):
    """In percent, with Wilson's 95% interval."""

    value: float
    low: float
    high: float
    episodes: int

    @classmethod
    def of(cls, right: float, count: int) -> "Accuracy":
        z, p = 1.96, right / count
        centre, shrink = p + z * z / (2 * count), 100 / (1 + z * z / count)
        reach = z * math.sqrt(p * (1 - p) / count + z * z / (4 * count * count))
        return cls(100 * p, (centre - reach) * shrink, (centre + reach) * shrink, count)


@dataclass(frozen=True)
class PairMeasures:
    """At the most accurate of 20 thresholds spread over the range of the scores."""

    auc: float
    threshold: float
    accuracy: float
    precision: float
    tpr: float
    fpr: float
    roc: list[list[float]]  # false and true positive rates, at every threshold


def draw_episodes(classes: Classes, ways: int, count: int, seed: int = 0) -> list[Episode]:
    groups, rng, episodes = list(classes.samples.values()), np.random.default_rng(seed), []
    if ways > len(groups):
        raise JnnError(f"there are {len(groups)} classes", f"use --ways {len(groups)} or fewer")
    for _ in range(count):
        own, *others = (groups[n] for n in rng.choice(len(groups), ways, replace=False))
        image, example = (own[n] for n in rng.choice(len(own), 2, replace=False))
        wrong = [group[rng.integers(len(group))] for group in others]
        episodes.append(Episode(image, (example, *wrong), 0))
    return episodes


def read_runs(path: Path) -> tuple[list[Episode], Classes] | None:
    """Omniglot's official runs, if that is what this is: their episodes, and their classes."""
    files = dict(list_files(path))
    episodes, classes = [], {}
    for place in (place for place in files if place.name == "class_labels.txt"):
        lines = files[place].read().decode("utf-8-sig", "replace").split()
        try:
            samples = [files[PurePosixPath(name)] for name in lines]
        except KeyError as error:
            raise JnnError(
                f"{path} lacks {error.args[0]}, which {place} names", "copy it again"
            ) from error
        examples = tuple(samples[1::2])
        for answer, (image, example) in enumerate(zip(samples[::2], examples, strict=False)):
            episodes.append(Episode(image, examples, answer))
            classes[f"{place.parent}/{answer}"] = [image, example]
    return (episodes, Classes(classes)) if episodes else None


def evaluate(
    recognizer: Recognizer, tests: Mapping[str, Sequence[Episode]]
) -> tuple[dict[str, Accuracy], PairMeasures]:
    """The accuracy on each set of episodes, and the pair measures on the first."""
    scores = {name: run_episodes(recognizer, episodes) for name, episodes in tests.items()}
    first = next(iter(tests))
    accuracies = {name: accuracy(tests[name], scores[name]) for name in tests}
    return accuracies, pair_measures(tests[first], scores[first])


def run_episodes(recognizer: Recognizer, episodes: Sequence[Episode]) -> list[NDArray[Any]]:
    """Each episode's scores."""
    queries: dict[Sample, Query] = {}
    most, scores = max(64, (1 << 30) // recognizer.manifest.cache_bytes), []
    for image, examples, _ in episodes:
        if len(queries) > min(most, 4096):
            queries.clear()
        queries |= {each: Query("", (each.load(),)) for each in examples if each not in queries}
        scores.append(recognizer.score(image.load(), [queries[each] for each in examples]))
    return scores


def accuracy(episodes: Sequence[Episode], scores: Sequence[NDArray[Any]]) -> Accuracy:
    """A tie for the best score counts as a guess among those tied."""
    tops = [row == row.max() for row in scores]
    right = sum(top[e.answer] / top.sum() for e, top in zip(episodes, tops, strict=True))
    return Accuracy.of(float(right), len(episodes))


def pair_measures(episodes: Sequence[Episode], scores: Sequence[NDArray[Any]]) -> PairMeasures:
    """On as many pairs of one class as of two: each episode gives one of each."""
    same, different = (
        np.sort(
            [row[(e.answer + step) % len(row)] for e, row in zip(episodes, scores, strict=True)]
        )
        for step in (0, 1)
    )

    def rates(thresholds: NDArray[Any]) -> list[NDArray[Any]]:
        return [1 - np.searchsorted(side, thresholds) / len(side) for side in (different, same)]

    every = np.unique([*same, *different])
    x, y = rates(np.array([np.inf, *every[::-1]]))
    tried = np.linspace(every[0], every[-1], THRESHOLDS)
    fprs, tprs = rates(tried)
    best = int(np.argmax(tprs - fprs))
    tpr, fpr = float(tprs[best]), float(fprs[best])
    auc = float(np.diff(x) @ (y[1:] + y[:-1]) / 2)
    measures = (tpr + 1 - fpr) / 2, tpr / max(tpr + fpr, 1e-12), tpr, fpr
    return PairMeasures(auc, float(tried[best]), *measures, [x.tolist(), y.tolist()])
