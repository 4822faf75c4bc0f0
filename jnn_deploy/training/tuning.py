"""Around a fine-tuning: the score before and after it, and a threshold for the new weights."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from jnn_deploy._support.files import replacing
from jnn_deploy._support.machine import default_threads
from jnn_deploy.datasets.annotated import AnnotatedPairs
from jnn_deploy.datasets.classes import Classes
from jnn_deploy.datasets.synthetic.crowds import Crowds
from jnn_deploy.datasets.synthetic.pasting import PastedPairs
from jnn_deploy.detector import Detector
from jnn_deploy.engines.cpu import CpuEngine
from jnn_deploy.engines.torch import Torch
from jnn_deploy.evaluation import detection, recognition, trials
from jnn_deploy.models import checkpoint
from jnn_deploy.models.base import Model
from jnn_deploy.recognizer import Recognizer

Validation = AnnotatedPairs | Classes | Crowds | PastedPairs
_LENIENCE = 0.02  # of F1


class Score(NamedTuple):
    measure: str
    value: float
    threshold: float


def score(model: Model, validation: Validation, size: int) -> Score:
    """On about `size` scenes or episodes, the same ones every time."""
    engine = CpuEngine(Torch(model.eval(), "fp32", default_threads()))
    if isinstance(validation, Classes):
        ways = min(5, len(validation.samples))
        episodes = recognition.draw_episodes(validation, ways, 4 * size)
        with Recognizer(engine) as recognizer:
            accuracies, pairs = recognition.evaluate(recognizer, {"": episodes})
        return Score(f"{ways}-way accuracy", accuracies[""].value, round(pairs.threshold, 4))
    if isinstance(validation, Crowds):
        trial = trials.from_crowds(validation, size)
    elif isinstance(validation, PastedPairs):
        trial = trials.from_pasting(validation, size, classes=12)
    else:
        trial = trials.from_held_out(validation, size)
    with Detector(engine) as detector:
        scores = detection.evaluate(detector, trial, 0.02, exclusive=len(trial.queries) > 1)
    # Real things score lower than pasted ones, so take the lowest threshold that is nearly best.
    steps = np.arange(5, 100) / 100
    f1 = np.array([scores.at(step)["f1"] for step in steps])
    threshold = (
        float(steps[np.argmax(f1 >= f1.max() - _LENIENCE)]) if f1.any() else model.settings.conf
    )
    return Score("AP50", scores.all_pairs.ap50, threshold)


def set_threshold(path: Path, conf: float) -> None:
    content = checkpoint.read_checkpoint(path)
    content["jnn"]["settings"]["conf"] = conf
    with replacing(path) as scratch:
        torch.save(content, scratch)
