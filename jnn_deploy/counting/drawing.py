"""The picture that proves a count."""

import numpy as np
from PIL import Image

from jnn_deploy.counting.tally import DOUBTFUL
from jnn_deploy.detections import Detections
from jnn_deploy.imaging import drawing

_SURE_COLOUR = (130, 255, 150)
_DOUBTFUL_COLOUR = (255, 150, 40)
_MIN_RADIUS = 9  # pixels: of a dot whose number can be read
_MAX_PIXELS = 24_000_000  # that a photo is enlarged to


def numbered(photo: Image.Image, found: Detections) -> Image.Image:
    """A numbered dot on each object. The photo is enlarged until the numbers can be read."""
    found = found[found.reading_order()]
    shorter_sides = (found.xyxy[:, 2:] - found.xyxy[:, :2]).min(1)
    radius = 0.3 * float(np.median(shorter_sides)) if len(found) else _MIN_RADIUS
    max_zoom = (_MAX_PIXELS / photo.width / photo.height) ** 0.5
    zoom = max(1.0, min(_MIN_RADIUS / radius, max_zoom))
    picture = photo.resize((round(photo.width * zoom), round(photo.height * zoom)))
    max_radius = max(_MIN_RADIUS, max(picture.size) / 90)
    radius = min(radius * zoom, max_radius)
    doubtful = found.confidence < DOUBTFUL
    for index, centre in enumerate(found.center * zoom):
        colour = _DOUBTFUL_COLOUR if doubtful[index] else _SURE_COLOUR
        drawing.draw_dot(picture, centre, radius, colour, str(index + 1))
    entries = [
        (_SURE_COLOUR, f"{len(found)} counted"),
        (_DOUBTFUL_COLOUR, f"{doubtful.sum()} of them doubtful"),
    ]
    drawing.draw_legend(picture, entries, found.xyxy * zoom)
    return picture
