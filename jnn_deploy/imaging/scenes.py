"""Telling a whole photo or screenshot from an example that shows one object."""

import numpy as np
from PIL import Image, ImageChops

from jnn_deploy.imaging.images import flatten

_CAMERA_SHAPES = (4 / 3, 3 / 2, 16 / 10, 16 / 9)
_SHAPE_SLACK = 0.006  # relative: resizing rounds each side to a pixel
_LEAST_SIDE = 320  # pixels
_THUMBNAIL = 64  # pixels on a side
_SAME_COLOUR = 12  # grey levels
_EXACT_COLOUR = 3  # likewise, allowing for JPEG


def is_uncropped(picture: Image.Image) -> bool:
    """It has just the size and shape that a camera or a screen gives, and is no cut-out."""
    shorter, longer = sorted(picture.size)
    errors = [abs(longer / shorter / shape - 1) for shape in _CAMERA_SHAPES]
    return shorter >= _LEAST_SIDE and min(errors) < _SHAPE_SLACK and not is_cut_out(picture)


def is_cut_out(picture: Image.Image) -> bool:
    """It has a mask, or one colour in all four corners, as a catalogue picture has."""
    if picture.mode == "RGBA":
        return True
    pixels = np.asarray(picture.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.NEAREST))
    corners = pixels[[0, 0, -1, -1], [0, -1, 0, -1]]
    return bool(np.ptp(corners, axis=0).max() < _SAME_COLOUR)


def background_colour(picture: Image.Image) -> tuple[int, ...] | None:
    """The one exact colour around a catalogue picture or a render. A photo's border has none."""
    pixels = np.asarray(picture.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.NEAREST))
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    colour = np.median(border, 0)
    is_ground = np.abs(border - colour).max(1) <= _EXACT_COLOUR
    return tuple(map(int, colour)) if is_ground.mean() > 0.5 else None


def trimmed(picture: Image.Image) -> Image.Image:
    """In RGB, and without empty margins, so that it is framed as a detector's box is."""
    if picture.mode == "RGBA":
        return flatten(picture.crop(picture.getchannel("A").getbbox()))
    ground = background_colour(picture)
    if ground is None:
        return picture
    difference = ImageChops.difference(picture, Image.new("RGB", picture.size, ground))
    return picture.crop(difference.point(lambda level: level > _SAME_COLOUR).getbbox())


def cropping_advice(name: str) -> str:
    return (
        f"An example of {name} looks like a whole scene. If the object is only a part of it, crop "
        "the picture, or give the object's box: --query PICTURE#X1,Y1,X2,Y2 (box)."
    )
