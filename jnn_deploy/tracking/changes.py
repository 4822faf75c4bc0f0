"""Where a fixed camera's picture differs from the one that was last searched."""

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.imaging.views import Rect
from jnn_deploy.tracking.motion import Thumbnails

_CHANGED = 10  # grey levels, in a cell's mean
_MOST = 0.5  # of the frame: past this, one search of all of it is cheaper
_GAP = 0.05  # of the frame's longer side: so much that is unchanged parts two areas
_MOST_AREAS = 4
_MARGIN = 0.3  # of an area's sides
_LEAST_MARGIN = 64  # pixels

Box = NDArray[np.intp]


def changed_areas(before: Thumbnails, now: Thumbnails, region: Rect) -> list[Rect] | None:
    """Inside `region`, with room for an object that only partly differs. None stands for all."""
    if before.cells is None or now.cells is None or before.size != now.size:
        return None
    changed = np.abs(now.cells - before.cells) > _CHANGED
    return areas_around(changed, now.size, region)


def areas_around(
    changed: NDArray[np.bool_], size: tuple[int, int], region: Rect
) -> list[Rect] | None:
    """As `changed_areas`, from a grid of cells over a frame of that size."""
    cell_size = np.tile(np.divide(size, changed.shape[::-1]), 2)
    areas = []
    for cells in _clusters(changed, left=0, top=0, gap=_GAP * max(changed.shape)):
        box = cells * cell_size
        margin = np.tile(np.maximum(_MARGIN * (box[2:] - box[:2]), _LEAST_MARGIN), 2)
        widened = box + margin * [-1, -1, 1, 1]
        area = widened.clip(region[:2] * 2, region[2:] * 2).astype(int)
        if (area[2:] > area[:2]).all():
            areas.append(area)
    if len(areas) > _MOST_AREAS:
        areas = [np.concatenate([np.min(areas, 0)[:2], np.max(areas, 0)[2:]])]
    if sum(map(_pixels_in, areas)) > _MOST * _pixels_in(np.array(region)):
        return None
    return [tuple(area.tolist()) for area in areas]


def _pixels_in(box: Box) -> int:
    return int(np.prod(box[2:] - box[:2]))


def _clusters(changed: NDArray[np.bool_], left: int, top: int, gap: float) -> list[Box]:
    """Boxes around the changed cells, cut apart along wide empty rows and columns."""
    rows = np.flatnonzero(changed.any(1))
    columns = np.flatnonzero(changed.any(0))
    if not len(rows):
        return []
    columns_after_gaps = columns[1:][np.diff(columns) > gap]
    if len(columns_after_gaps):
        x = columns_after_gaps[0]
        return _clusters(changed[:, :x], left, top, gap) + _clusters(
            changed[:, x:], left + x, top, gap
        )
    rows_after_gaps = rows[1:][np.diff(rows) > gap]
    if len(rows_after_gaps):
        y = rows_after_gaps[0]
        return _clusters(changed[:y], left, top, gap) + _clusters(changed[y:], left, top + y, gap)
    box = left + columns[0], top + rows[0], left + columns[-1] + 1, top + rows[-1] + 1
    return [np.array(box)]
