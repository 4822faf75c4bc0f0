"""A marked sheet: the page of a plan with each detection numbered, and a legend with the totals."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from jnn_deploy.detections import Detections
from jnn_deploy.imaging import drawing

_GRID = 400  # cells along a page's longer side, in which its ink is measured
_WORTH_OF_A_CORNER = 1e-4  # of ink: between equally empty areas, the one nearer a corner wins


def numbers_of(found: Detections) -> list[int]:
    """Each query's detections count from 1 in reading order, so its last number is its total."""
    numbers = np.zeros(len(found), int)
    for class_id in np.unique(found.class_id):
        own = np.flatnonzero(found.class_id == class_id)
        numbers[own[found[own].reading_order()]] = np.arange(1, len(own) + 1)
    return numbers.tolist()


def draw_sheet(page: Image.Image, found: Detections, queries: Mapping[int, str]) -> Image.Image:
    """On the picture itself. `queries` are by class id."""
    draw = ImageDraw.Draw(page)
    for corners, class_id, number in zip(
        found.corners, found.class_id.tolist(), numbers_of(found), strict=True
    ):
        colour = drawing.ink_of(class_id)
        size = drawing.number_size(corners)
        draw.polygon(corners.ravel().tolist(), outline=colour, width=max(1, round(size / 10)))
        drawing.draw_number(page, corners.min(0).tolist(), size, colour, number)
    counts = Counter(found.class_id.tolist())
    entries = [(drawing.ink_of(n), f"{name}: {counts[n]}") for n, name in queries.items()]
    legend = drawing.legend(page, entries)
    left, top = emptiest_area(page, page.size, found.xyxy, legend.size)
    page.paste(legend, (round(left), round(top)))
    return page


def emptiest_area(
    page: Image.Image,
    size: tuple[int, int],
    boxes: NDArray[np.floating],
    wanted: tuple[float, float],
) -> tuple[float, float]:
    """The top left of the area of that size which has the least ink and the fewest boxes.

    `page` may be drawn at any scale. The other arguments and the result are for a page of `size`.
    """
    scale = _GRID / max(size)
    columns, rows = np.ceil(np.multiply(size, scale)).astype(int).tolist()
    grey = np.asarray(page.convert("L").resize((columns, rows), Image.Resampling.BOX))
    ink = np.sqrt(1 - grey / 255)  # so that a thin line counts too
    for left, top, right, bottom in (boxes * scale).clip(0).astype(int).tolist():
        ink[top : bottom + 1, left : right + 1] += 10

    border = 2  # cells that stay free around it
    width, height = np.ceil(np.multiply(wanted, scale)).astype(int) + 2 * border
    width = min(width, columns)
    height = min(height, rows)
    sums = np.pad(ink.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    under = sums[height:, width:] + sums[:-height, :-width]
    under -= sums[:-height, width:] + sums[height:, :-width]
    ys, xs = np.indices(under.shape)
    from_corner = np.minimum(xs, xs.max() - xs) + np.minimum(ys, ys.max() - ys)
    best = np.argmin(under + _WORTH_OF_A_CORNER * from_corner)
    return float(xs.flat[best] + border) / scale, float(ys.flat[best] + border) / scale
