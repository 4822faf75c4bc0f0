"""A frame's detections, lines and zones, drawn on it."""

import math
from collections import Counter

import numpy as np
from PIL import Image, ImageDraw

from jnn_deploy.detections import Detections
from jnn_deploy.events.regions import Line
from jnn_deploy.events.watching import Events
from jnn_deploy.imaging import drawing

_FEW_LABELS = 6  # this many are always drawn
_MOST_LABELS = 24  # more than this never are
_MOST_COVERING = 0.3  # between the two, the share of labels that may lie on other boxes
# These three are in widths of a line.
_CHARACTER_WIDTH = 3.3
_LABEL_HEIGHT = 8
_TICK_LENGTH = 10
_REGION_COLOUR = (255, 214, 10)
_EDGE_COLOUR = (16, 16, 16)  # around a box, so that it shows on its own colour too


def draw_detections(picture: Image.Image, found: Detections) -> Image.Image:
    """On the picture itself. Turned boxes are drawn turned, and no label covers another.

    Where labels would hide their neighbours, the boxes are thin and one legend has the counts.
    """
    line_width = drawing.line_width(picture)
    if _is_crowded(found, line_width):
        _draw_outlines(picture, found, max(1, line_width // 2))
        _draw_legend(picture, found)
    else:
        _draw_outlines(picture, found, line_width)
        _draw_labels(picture, found)
    return picture


def draw_regions(picture: Image.Image, events: Events, source: str) -> None:
    """That source's lines and zones, with their totals so far."""
    draw = ImageDraw.Draw(picture)
    line_width = drawing.line_width(picture)
    taken: list[drawing.Box] = []
    for name, region in events.regions_of(source).items():
        if isinstance(region, Line):
            draw.line(_forward_tick(region, _TICK_LENGTH * line_width), _REGION_COLOUR, line_width)
        points = list(region.points)
        draw.line([*points, points[0]], _REGION_COLOUR, line_width)
        label = f"{name[:24]}: {totals_in_words(events, source, name)}"
        x, y = points[0]
        drawing.draw_label(picture, (x, y, x, y), _REGION_COLOUR, label, taken)


def totals_in_words(events: Events, source: str, region: str) -> str:
    counted = events.regions_of(source)[region].counted
    return ", ".join(f"{events.totals[source, region, kind]} {kind}" for kind in counted)


def _forward_tick(line: Line, length: float) -> tuple[float, float, float, float]:
    """The ends of a stroke from the middle of the line, in the direction that counts as forward."""
    x1, y1 = line.start
    x2, y2 = line.end
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    scale = length / math.dist(line.start, line.end)
    return x, y, x - (y2 - y1) * scale, y + (x2 - x1) * scale


def _draw_outlines(picture: Image.Image, found: Detections, line_width: int) -> None:
    draw = ImageDraw.Draw(picture)
    for edge in _inset(found.corners, -line_width / 4).reshape(-1, 8).tolist():
        draw.line([*edge, *edge[:2]], _EDGE_COLOUR, line_width)
    outlines = _inset(found.corners, line_width / 2).tolist()
    for n in reversed(range(len(found))):  # the best come last, and so lie on top
        corners = [tuple(point) for point in outlines[n]]
        colour = drawing.colour_of(int(found.class_id[n]))
        # The first edge is drawn twice, so that every corner gets its joint.
        draw.line([*corners, *corners[:2]], colour, line_width, joint="curve")


def _draw_labels(picture: Image.Image, found: Detections) -> None:
    taken: list[drawing.Box] = []
    for n, name in enumerate(found.names):  # the best get their labels first
        if found.tracker_id is not None and found.tracker_id[n] >= 0:
            name += f" #{found.tracker_id[n]}"
        label = f"{name} {found.confidence[n]:.2f}"
        colour = drawing.colour_of(int(found.class_id[n]))
        drawing.draw_label(picture, found.xyxy[n].tolist(), colour, label, taken)


def _draw_legend(picture: Image.Image, found: Detections) -> None:
    counts = Counter(zip(found.class_id.tolist(), found.names, strict=True))
    entries = [
        (drawing.colour_of(class_id), f"{name}: {count}")
        for (class_id, name), count in sorted(counts.items())
    ]
    drawing.draw_legend(picture, entries, found.xyxy)


def _is_crowded(found: Detections, line_width: int) -> bool:
    if len(found) <= _FEW_LABELS:
        return False
    if len(found) > _MOST_LABELS:
        return True
    left, top, right, bottom = found.xyxy.T
    characters = np.array([len(name[:60]) + len(" 0.99") for name in found.names])
    label_right = left + _CHARACTER_WIDTH * line_width * characters
    label_top = top - _LABEL_HEIGHT * line_width
    # [label, box]. A label stands on top of its own box, and can only cover one that starts higher.
    covers = (left[:, None] < right) & (label_right[:, None] > left)
    covers &= (label_top[:, None] < bottom) & (top[:, None] > top)
    return bool(covers.any(1).mean() > _MOST_COVERING)


def _inset(corners: np.ndarray, distance: float) -> np.ndarray:
    """Each corner moved along both of its edges, so that a thick line lies inside its box."""
    edges = np.stack([np.roll(corners, step, axis=1) - corners for step in (1, -1)])
    lengths = np.linalg.norm(edges, axis=-1, keepdims=True)
    return corners + distance * (edges / np.maximum(lengths, 1)).sum(0)
