"""From the scout's logits to the places that the verifier is to look at.

A spot is a row of float32: a window's pose, a logit, and the example that proposed it. A window is
the rectangle that the verifier sees as a square. cpp_ext/finder.cu does the same on a GPU.
"""

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.bundle.manifest import FinderSpec
from jnn_deploy.engines.finder.sheets import Sheet
from jnn_deploy.imaging import poses
from jnn_deploy.imaging.postprocess import Indices, greedy
from jnn_deploy.imaging.rows import Floats

Spots = Floats  # [n, 7]
WINDOW, LOGIT, EXAMPLE = slice(0, 5), 5, 6
MAX_PEAKS = 16_384  # the best of a frame, which go on to be merged
MAX_PLACES = 4096
SAME_PLACE = 0.5  # windows that overlap this much, at about one angle, are one place
SAME_THING = 0.6  # the same, once the verifier has corrected them
SAME_CROP = 0.8  # followed things whose windows overlap this much share a crop
SAME_ANGLE = 0.7  # a cosine
_AROUND = np.array([-1, 0, 1])


def no_spots() -> Spots:
    return np.empty((0, 7), np.float32)


def peaks(
    logits: Floats, table: NDArray[np.void], sheet: Sheet, stride: int, spec: FinderSpec
) -> Spots:
    """Cells of `logits` [T, H, W] that beat their neighbours in place and in size."""
    _, height, width = logits.shape
    at = np.flatnonzero(logits > spec.floor)
    for offset in (-1, 1):  # thins them out cheaply, before the whole neighbourhood is gathered
        inside = (at % width + offset >= 0) & (at % width + offset < width)
        at = at[logits.flat[at] >= logits.flat[at + offset * inside]]
    template, row, column = np.unravel_index(at, logits.shape)
    rows = (row[:, None] + _AROUND).clip(0, height - 1)
    columns = (column[:, None] + _AROUND).clip(0, width - 1)
    around = logits[template[:, None, None], rows[:, :, None], columns[:, None]]
    count = len(spec.sizes)
    sizes = logits[
        (template - template % count)[:, None] + np.arange(count), row[:, None], column[:, None]
    ]
    own = around[:, 1, 1]
    best = (own >= around.max((1, 2))) & (own >= sizes.max(1))
    own, kind = own[best], table[template[best]]
    weights = np.exp((around[best] - own[:, None, None]) / 2)
    shift = np.stack([weights.sum(1) @ _AROUND, weights.sum(2) @ _AROUND], 1)
    cell = (np.stack([column[best], row[best]], 1) + 0.5) * stride
    centre = cell + stride * shift / weights.sum((1, 2))[:, None]

    found = [no_spots()]
    for panel in sheet.panels:
        mine = ((cell >= panel.owned[:2]) & (cell < panel.owned[2:])).all(1)
        scale = 2**panel.octave
        source = ((centre[mine] - panel.box[:2]) * panel.step + (panel.left, panel.top)) * scale
        size = kind["window"][mine] * (stride * panel.step * scale)
        found.append(
            np.column_stack([source, size, kind["turn"][mine], own[mine], kind["example"][mine]])
        )
    return np.concatenate(found, dtype=np.float32)


def ranked(spots: Spots) -> Spots:
    """Best first. Ties go by example and then by place, so that every engine agrees."""
    keys = spots[:, 0], spots[:, 1], spots[:, EXAMPLE], -spots[:, LOGIT]
    return spots[np.lexsort(keys)]


def merged(spots: Spots, overlap: float = SAME_PLACE) -> Spots:
    """The best spot of each place, best first."""
    spots = ranked(spots)[:MAX_PEAKS]

    def same(some: Indices, others: Indices) -> NDArray[np.bool_]:
        a, b = spots[some, None, WINDOW], spots[others, WINDOW]
        return (poses.overlap(a, b) > overlap) & (np.cos(a[..., 4] - b[..., 4]) > SAME_ANGLE)

    return spots[greedy(np.arange(len(spots)), same)]


def shared_crops(spots: Spots, frames: Indices, examples: int) -> tuple[Indices, NDArray[np.bool_]]:
    """The followed spots that get a crop, and for each the examples that are expected in it."""

    def same(some: Indices, others: Indices) -> NDArray[np.bool_]:
        a, b = spots[some, None, WINDOW], spots[others, WINDOW]
        alike = (poses.overlap(a, b) > SAME_CROP) & (np.cos(a[..., 4] - b[..., 4]) > 0.99)
        return (alike & (frames[some, None] == frames[others])) | (some[:, None] == others)

    every = np.arange(len(spots))
    cropped = greedy(every, same)
    crop, spot = np.nonzero(same(cropped, every))
    expected = np.zeros((len(cropped), examples), bool)
    expected[crop, spots[spot, EXAMPLE].astype(int)] = True
    return cropped, expected


def worth_a_look(places: Spots, spec: FinderSpec) -> Spots:
    """All that the scout is fairly sure of, its best few of the rest, and each example's best."""
    example = places[:, EXAMPLE]
    order = np.argsort(example, kind="stable")
    own_rank = np.empty(len(places), int)
    own_rank[order] = np.arange(len(places)) - np.searchsorted(example[order], example[order])
    wanted = (places[:, LOGIT] > spec.sure) | (own_rank < spec.own_places)
    wanted[: spec.least_places] = True
    return places[wanted][:MAX_PLACES]


def promising(answers: Spots, origins: Indices, spec: FinderSpec) -> Spots:
    """Where a second look is due: each spot's best corrected window, if it has a chance."""
    order = np.lexsort((-answers[:, LOGIT], origins))
    best = answers[order[np.diff(origins[order], prepend=-1) > 0]]
    return merged(best[best[:, LOGIT] > spec.second_look], SAME_THING)
