"""The picture that proves a count."""

import numpy as np
from PIL import Image

from jnn_deploy.counting.tally import DOUBTFUL
from jnn_deploy.detections import Detections
from jnn_deploy.imaging import drawing

_SURE, _UNSURE = (130, 255, 150), (255, 150, 40)
_LEAST_RADIUS, _MOST_PIXELS = 9, 24_000_000


def in_reading_order(found: Detections) -> Detections:
    sides = found.xyxy[:, 3] - found.xyxy[:, 1]
    tops, top, reach = np.empty(len(found)), -np.inf, 0.8 * np.median(sides) if len(found) else 0
    for number in np.argsort(down := found.center[:, 1]):  # a line begins with its highest thing
        tops[number] = top = down[number] if down[number] > top + reach else top
    return found[np.lexsort((found.center[:, 0], tops))]


def numbered(photo: Image.Image, found: Detections) -> Image.Image:
    """A numbered dot on each thing. The photo is enlarged until the numbers can be read."""
    found, sides = in_reading_order(found), (found.xyxy[:, 2:] - found.xyxy[:, :2]).min(1)
    radius = 0.3 * float(np.median(sides)) if len(found) else _LEAST_RADIUS
    zoom = max(1.0, min(_LEAST_RADIUS / radius, (_MOST_PIXELS / photo.width / photo.height) ** 0.5))
    picture = photo.resize((round(photo.width * zoom), round(photo.height * zoom)))
    radius = min(radius * zoom, max(_LEAST_RADIUS, max(picture.size) / 90))
    doubtful = found.confidence < DOUBTFUL
    for number, (centre, unsure) in enumerate(zip(found.center * zoom, doubtful, strict=True), 1):
        drawing.draw_dot(picture, centre, radius, _UNSURE if unsure else _SURE, str(number))
    entries = [(_SURE, f"{len(found)} counted"), (_UNSURE, f"{doubtful.sum()} of them doubtful")]
    drawing.draw_legend(picture, entries, found.xyxy * zoom)
    return picture
