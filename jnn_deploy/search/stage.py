"""A stage is a step on the host after the models: it takes a frame and its rows, and gives rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Rows
from jnn_deploy.imaging.frames import HostFrame
from jnn_deploy.methods.base import Job
from jnn_deploy.options.search import Search
from jnn_deploy.query import Query
from jnn_deploy.search.bound_model import BoundModel
from jnn_deploy.search.judge import Judge

# A stage sees one frame's rows, so their FRAME column is free. It holds the index in
# `StageContext.models` of the model that found the row.
MODEL = row.FRAME
_PROPOSAL_CONF = 0.018  # the score from which a model's box may be given to a judge


@dataclass(frozen=True)
class StageContext:
    """What a stage may know of the search that it is part of."""

    models: Sequence[BoundModel]
    options: Search
    conf: Mapping[int, float]  # the final thresholds, by class id
    iou: float
    judge: Judge | None = None
    instances: Mapping[int, Query] = field(default_factory=dict)  # its queries, by class id

    @property
    def instances_compete(self) -> bool:
        """Each object goes to one query by instance, unless the user has said otherwise."""
        return bool(self.instances) and self.options.exclusive is not False

    @property
    def model_conf(self) -> dict[int, float]:
        """The thresholds on the models' own scores, which only propose for an instance."""
        return {**self.conf, **dict.fromkeys(self.instances, _PROPOSAL_CONF)}


class Stage(ABC):
    """It keeps no state between frames, since threads share it."""

    reads_pixels: ClassVar[bool] = False

    def __init__(self, context: StageContext) -> None:
        self.context = context

    @abstractmethod
    def is_needed(self) -> bool:
        """False if the search leaves it nothing to do."""

    @abstractmethod
    def __call__(self, frame: HostFrame | None, rows: Rows) -> Rows:
        """In `rows`, QUERY is a class id. A stage that `reads_pixels` always gets the frame."""

    def adjust(self, model: BoundModel, job: Job) -> Job:
        """What to ask of that model, for a stage that needs more rows than the user asked for."""
        return job


def above(rows: Rows, conf: Mapping[int, float]) -> Rows:
    """Those that score over the threshold of their class."""
    thresholds = np.array([conf[int(class_id)] for class_id in rows[:, row.QUERY]], np.float32)
    return rows[rows[:, row.SCORE] > thresholds]
