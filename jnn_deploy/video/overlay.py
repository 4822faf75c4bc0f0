"""A frame's detections, drawn on it."""

from PIL import Image, ImageDraw

from jnn_deploy.detections import Detections
from jnn_deploy.imaging import drawing


def draw_detections(picture: Image.Image, found: Detections) -> Image.Image:
    """On the picture itself. Turned boxes are drawn turned, and no label covers another."""
    draw, line = ImageDraw.Draw(picture), drawing.line_width(picture)
    colours = [drawing.colour_of(number) for number in found.class_id.tolist()]
    for corners, colour in zip(found.corners[::-1].tolist(), colours[::-1], strict=True):
        draw.line([tuple(point) for point in (*corners, *corners[:2])], colour, line, "curve")
    taken: list[drawing.Box] = []
    for n, colour in enumerate(colours):  # the best get their labels first
        track = -1 if found.tracker_id is None else found.tracker_id[n]
        label = f"{found.names[n]}{f' #{track}' * bool(track >= 0)} {found.confidence[n]:.2f}"
        drawing.draw_label(picture, found.xyxy[n].tolist(), colour, label, taken)
    return picture
