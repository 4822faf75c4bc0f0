"""A frame's detections, drawn on it."""

import numpy as np
from PIL import Image, ImageDraw

from jnn_deploy.detections import Detections
from jnn_deploy.imaging import drawing


def draw_detections(picture: Image.Image, found: Detections) -> Image.Image:
    """On the picture itself. Turned boxes are drawn turned, and no label covers another."""
    draw, line = ImageDraw.Draw(picture), drawing.line_width(picture)
    colours = [drawing.colour_of(number) for number in found.class_id.tolist()]
    outlines = _inset(found.corners, line / 2)
    for corners, colour in zip(outlines[::-1].tolist(), colours[::-1], strict=True):
        draw.line([tuple(point) for point in (*corners, *corners[:2])], colour, line, "curve")
    taken: list[drawing.Box] = []
    for n, colour in enumerate(colours):  # the best get their labels first
        track = -1 if found.tracker_id is None else found.tracker_id[n]
        label = f"{found.names[n]}{f' #{track}' * bool(track >= 0)} {found.confidence[n]:.2f}"
        drawing.draw_label(picture, found.xyxy[n].tolist(), colour, label, taken)
    return picture


def _inset(corners: np.ndarray, distance: float) -> np.ndarray:
    """So that a thick line lies inside its box."""
    edges = np.stack([np.roll(corners, step, 1) - corners for step in (1, -1)])
    lengths = np.linalg.norm(edges, axis=-1, keepdims=True)
    return corners + distance * (edges / np.maximum(lengths, 1)).sum(0)
