"""How near a query came to finding something: its best candidate, even under the threshold.

The models and the stages run with lowered thresholds, and the real ones are applied last. A row
suppresses only worse ones, so the detections are those that the real thresholds would have given.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Rows
from jnn_deploy.search.stage import StageContext, above

FLOOR = 0.05  # candidates under this are many, and suppressing them would take time


class Found(NamedTuple):
    """In one frame."""

    rows: Rows  # the detections
    best: Rows  # each query's best candidate, whether it is a detection or not
    overflowed: bool = False  # an engine had no room for some objects


def floors(conf: Mapping[int, float], exclusive: bool, floor: float = FLOOR) -> dict[int, float]:
    """The score from which each query's candidates are known, by class id.

    In an `exclusive` search, a query keeps a threshold that is higher than another's: a candidate
    under it could take an object away from that other query.
    """
    lowest = min(conf.values(), default=0)
    return {
        class_id: threshold if exclusive and threshold > lowest else min(threshold, floor)
        for class_id, threshold in conf.items()
    }


def lowered(context: StageContext, floor: float) -> StageContext:
    """For stages that pass candidates on as if they were detections."""
    options = context.options
    within_a_model = any(model.options.exclusive for model in context.models)
    exclusive = within_a_model or context.instances_compete
    conf = floors(context.conf, exclusive, floor)
    return replace(context, conf=conf, options=replace(options, max_det=None))


def split(candidates: Rows, context: StageContext) -> Found:
    """`candidates` come from the stages of `lowered(context)`, best first."""
    detections = above(candidates, context.conf)[: context.options.max_det]
    return Found(detections, best_of_each(candidates))


def best_of_each(rows: Rows) -> Rows:
    """The first row of each query."""
    _, firsts = np.unique(rows[:, row.QUERY], return_index=True)
    return rows[np.sort(firsts)]
