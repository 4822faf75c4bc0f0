"""Screen time and counts. page/totals.js does the same sums in the browser."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.report.footage import Boxes, Footage, Indices

SLACK = 1e-5  # seconds: times in results are rounded


class Rules(NamedTuple):
    bridge: float = 0.0  # gaps up to this long are closed first
    min_seconds: float = 0.0  # and then shorter appearances are dropped


@dataclass
class Appearance:
    """Sizes are shares of the frame."""

    start: float
    end: float
    frames: int = 0  # that had a box
    boxes: int = 0
    best: float = 0.0
    largest: float = 0.0  # of a single box
    largest_sum: float = 0.0  # over its frames
    boxed_seconds: float = 0.0  # its time, less the gaps that were bridged
    covered_seconds: float = 0.0  # that time, weighted by the share under any of its boxes

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def absorb(self, other: "Appearance") -> None:
        for name in ("frames", "boxes", "largest_sum", "boxed_seconds", "covered_seconds"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.best, self.largest = max(self.best, other.best), max(self.largest, other.largest)

    @property
    def covered(self) -> float:
        """The mean share of the frame under its boxes together, while it had any."""
        return self.covered_seconds / self.boxed_seconds if self.boxed_seconds else 0.0


def runs(footage: Footage, frames: Indices, rules: Rules) -> tuple[Indices, Indices]:
    """Where each run of these frames starts and stops, as places in `frames`, which is sorted."""
    gap = footage.start[frames[1:]] - footage.end[frames[:-1]]
    joined = (np.diff(frames) == 1) | ((gap <= rules.bridge + SLACK) & (rules.bridge > 0))
    joined &= (np.diff(footage.segment[frames]) == 0) & (not footage.still)
    first = np.flatnonzero(np.append(True, ~joined)[: len(frames)])
    stop = np.append(first[1:], len(frames))[: len(first)]
    seconds = footage.end[frames[stop - 1]] - footage.start[frames[first]]
    long_enough = (seconds >= rules.min_seconds - SLACK) | footage.still
    return first[long_enough], stop[long_enough]


def appearances(footage: Footage, query: int, rules: Rules) -> list[Appearance]:
    boxes = footage.boxes[np.flatnonzero(footage.boxes.query == query)]
    if not len(boxes):
        return []
    frames, at, counts = np.unique(boxes.frame, return_index=True, return_counts=True)
    area = footage.size[frames].prod(1)
    sides = (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).clip(0).astype(np.float64)
    largest = np.maximum.reduceat(sides.prod(1), at) / area
    best, held = np.maximum.reduceat(boxes.confidence, at), (footage.end - footage.start)[frames]
    held = np.ones(len(frames)) if footage.still else held
    summed = np.stack([counts, largest, held, held * union_areas(boxes, at, counts) / area], 1)
    summed = np.vstack([np.zeros(4), summed.cumsum(0)])
    first, stop = runs(footage, frames, rules)
    edges = np.stack([first, stop], 1).ravel()
    tops = (
        [np.maximum.reduceat(np.append(x, 0), edges)[::2] for x in (best, largest)]
        if len(edges)
        else [first] * 2
    )
    sums = summed[stop] - summed[first]
    columns = (
        footage.start[frames[first]],
        footage.end[frames[stop - 1]],
        stop - first,
        sums[:, 0].round().astype(int),
        *tops,
        *sums[:, 1:].T,
    )
    return [Appearance(*row) for row in zip(*(x.tolist() for x in columns), strict=True)]


def observed(footage: Footage, query: int) -> list[tuple[float, float]]:
    """The times in which the query was looked for."""
    unknown = np.full(len(footage.start), not footage.sought)
    frames = np.flatnonzero(footage.sought.get(query, unknown))
    first, stop = runs(footage, frames, Rules())
    starts, ends = footage.start[frames[first]], footage.end[frames[stop - 1]]
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def union_areas(boxes: Boxes, first: Indices, counts: Indices) -> NDArray[np.float64]:
    """For each frame, the area under any of its boxes: the edges cut it into cells."""
    areas = np.zeros(len(first))
    for count in np.unique(counts).tolist():
        frames = np.flatnonzero(counts == count)
        for part in np.array_split(frames, -(-len(frames) * count**2 // 200_000)):
            xyxy = boxes.xyxy[first[part, None] + np.arange(count)].astype(np.float64)
            widths, inside = [], []
            for low, high in ((xyxy[..., 0], xyxy[..., 2]), (xyxy[..., 1], xyxy[..., 3])):
                edges = np.sort(np.hstack([low, high]), 1)
                middles = (edges[:, None, 1:] + edges[:, None, :-1]) / 2
                inside.append(
                    ((low[..., None] < middles) & (middles < high[..., None])).astype("f4")
                )
                widths.append(np.diff(edges, axis=1))
            covered = inside[0].transpose(0, 2, 1) @ inside[1] > 0
            areas[part] = np.einsum("fx,fxy,fy->f", widths[0], covered, widths[1])
    return areas
