"""Fixed inputs for every one of the finder's graphs, to compare or to time engines."""

import math

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.geometry import rows as row
from jnn_deploy.geometry.rows import Floats, Rows
from jnn_deploy.imaging.images import Pixels
from jnn_deploy.methods.base import Runner
from jnn_deploy.methods.finder.bank import Bank
from jnn_deploy.methods.finder.spec import MOST_RIVALS, PEAKS, FinderSpec, Limit, Shortcut, Trait

_CROPS = 8  # that `forward` cuts along the frame's diagonal
_ANSWERS = 6  # the columns of the verifier's answer that every format gives
_ROWS = 48  # in a made-up table
_DEAD_ROWS = 4  # at its end
_EXAMPLES = 6
_QUERIES = 3
_LIMITS = {
    Limit.FLOOR: -4,
    Limit.SURE: 3,
    Limit.LEAST_PLACES: 7,
    Limit.OWN_PLACES: 2,
    Limit.SECOND_LOOK: -2,
    Limit.GAIN: 1.1,
    Limit.OFFSET: -0.8,
    Limit.SIZE_GAIN: 0.6,
    Limit.EXCLUSIVE: 1,
    Limit.OWN_RIVALS: 0,
}
_SHORTCUTS = {Shortcut.LEAST_LEAD: -0.5, Shortcut.LEAST_PROMISE: 0.5, Shortcut.FURTHER_PROMISE: -1}


def forward(engine: Runner, spec: FinderSpec, frame: Pixels, bank: Bank) -> Floats:
    """The proposal network's logits, and the verifier's answers at some fixed crops."""
    cells = engine.run("frame", {"frames": frame[None]}).values()
    parts = [
        engine.run("joint", {"cells": each, "templates": templates.kernels})["logits"]
        for each, head in zip(cells, bank.templates, strict=True)
        for templates in head
    ]
    corners = np.linspace(0, np.subtract(frame.shape[:2], spec.crop), _CROPS).astype(int)
    crops = np.stack([frame[y : y + spec.crop, x : x + spec.crop] for y, x in corners])
    examples = np.arange(2 * _CROPS, dtype=np.int32)
    pairs = {"pair_crops": examples // 2, "pair_examples": examples % len(bank.traits)}
    for role in spec.embedders:
        seen = engine.run(role, {"crops": crops, **bank.tensors})
        answers = engine.run("compare", {**seen, **bank.tensors, **pairs})["answers"]
        parts += [seen["likeness"], answers[:, :_ANSWERS]]
    return np.concatenate([part.ravel() for part in parts])


def arithmetic_inputs() -> dict[str, dict[str, NDArray[np.generic]]]:
    """By role. Each graph keeps some rows and drops others, and no two that it ranks are close."""
    rng = np.random.RandomState(0)
    limits = np.array([_LIMITS[limit] for limit in Limit], np.float32)
    traits = _traits(rng)
    rows = _rows(rng, traits)
    known = {"rows": rows, "traits": traits, "limits": limits}
    shortcuts = np.array([_SHORTCUTS[shortcut] for shortcut in Shortcut], np.float32)
    return {
        "peaks": {
            "logits": _distinct(rng, -30, 2, (12, 14, 18)),
            "table": _uniform(rng, 1, 5, (12, 4)),
            "ground": np.concatenate([_uniform(rng, 8, 200, (3, 14, 18)), _zeros(1, 14, 18)]),
            "frame": np.ones(1, np.float32),
            "limits": limits,
            "ranks": np.arange(PEAKS, dtype=np.int32),
        },
        "shortlist": dict(known),
        "pairs": {
            **known,
            "likeness": _distinct(rng, 0, 1, (_ROWS, _EXAMPLES)),
            "shortcuts": shortcuts,
            "example_colouring": np.eye(_EXAMPLES, 2, dtype=np.float32),
            "slots": np.arange(MOST_RIVALS, dtype=np.int32),
        },
        "correct": {
            **known,
            "shortcuts": shortcuts,
            "answers": np.hstack(
                [
                    _distinct(rng, -12, 4, (_ROWS * MOST_RIVALS, 1)),
                    _uniform(rng, -0.8, 0.8, (_ROWS * MOST_RIVALS, 8)),
                ]
            ),
            "chosen": rng.randint(-1, _EXAMPLES, (_ROWS, MOST_RIVALS)).astype(np.float32),
        },
        "judge": {
            "rows": rows,
            "others": rows,
            "conf": _uniform(rng, 0.1, 0.5, (_QUERIES,)),
            "regions": np.array([[0, 0, 320, 240], [20, 10, 300, 200]], np.float32),
            "limits": limits,
        },
    }


def _traits(rng: np.random.RandomState) -> Floats:
    traits = _zeros(_EXAMPLES, len(Trait))
    traits[:, [Trait.FILL_X, Trait.FILL_Y]] = _uniform(rng, 0.6, 1, (_EXAMPLES, 2))
    traits[:, Trait.REACH] = _uniform(rng, 0, 1, (_EXAMPLES,))
    traits[:, Trait.TURNS] = rng.randint(1, 5, _EXAMPLES)
    traits[:, Trait.SCORE_OFFSET] = _uniform(rng, 0, 1, (_EXAMPLES,))
    traits[:, Trait.INDEX] = range(_EXAMPLES)
    traits[:, Trait.NUMBER], traits[:, Trait.QUERY] = np.divmod(range(_EXAMPLES), _QUERIES)
    traits[-1, Trait.UNLIKE] = 1
    return traits


def _rows(rng: np.random.RandomState, traits: Floats) -> Rows:
    """Best first, in two frames. They are crowded, so that some have rivals. The last are dead."""
    rows = row.dead_rows(_ROWS)
    alive = rows[:-_DEAD_ROWS]
    count = len(alive)
    examples = rng.randint(0, _EXAMPLES, count)
    alive[:, row.LOGIT] = np.linspace(5, -3, count)
    alive[:, row.EXAMPLE] = examples
    alive[:, row.QUERY] = traits[examples, Trait.QUERY]
    alive[:, row.GROUP] = 2 * alive[:, row.QUERY] + traits[examples, Trait.UNLIKE]
    alive[:, row.FRAME] = rng.randint(0, 2, count)
    alive[:, row.POSE] = rng.uniform((0, 0, 50, 50, -3), (250, 200, 110, 110, 3), (count, 5))
    alive[:, row.SKEW] = _uniform(rng, -0.2, 0.2, (count, 3))
    return rows


def _zeros(*shape: int) -> Floats:
    return np.zeros(shape, np.float32)


def _uniform(rng: np.random.RandomState, low: float, high: float, shape: tuple[int, ...]) -> Floats:
    return rng.uniform(low, high, shape).astype(np.float32)


def _distinct(
    rng: np.random.RandomState, low: float, high: float, shape: tuple[int, ...]
) -> Floats:
    """Evenly spaced and shuffled, so that rounding cannot change their order."""
    values = np.linspace(low, high, math.prod(shape), dtype=np.float32)
    return rng.permutation(values).reshape(shape)
