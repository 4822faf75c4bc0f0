"""Boxes and captions on pictures."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from jnn_deploy._support.files import replacing
from jnn_deploy.detections import Detections
from jnn_deploy.errors import JnnError

Colour = tuple[int, int, int]
Tile = tuple[Image.Image, str]  # a picture and its caption
GREEN, RED, GREY = (40, 200, 80), (235, 60, 50), (170, 170, 170)


def colour_of(number: int) -> Colour:
    r, g, b = colorsys.hsv_to_rgb((0.3 + number * 0.618) % 1, 0.75, 1)
    return int(255 * r), int(255 * g), int(255 * b)


def draw_box(picture: Image.Image, box: Any, colour: Colour, label: str = "") -> None:
    draw, line = ImageDraw.Draw(picture), max(2, round(max(picture.size) / 500))
    draw.rectangle(tuple(box), outline=colour, width=line)
    if label:
        font, label = _font(6 * line + 1), " ".join(label.split())[:60]
        width, height = draw.textlength(label, font) + 2 * line, 8 * line
        x, y = max(0, min(box[0], picture.width - width)), max(0, box[1] - height)
        draw.rectangle((x, y, x + width, y + height), colour)
        draw.text((x + line, y + height / 2), label, "black", font, "lm")


def draw_detections(picture: Image.Image, found: Detections) -> Image.Image:
    """On the picture itself, with the best box on top."""
    for n in reversed(range(len(found))):
        tracked = found.tracker_id is not None and found.tracker_id[n] >= 0
        track = f" #{found.tracker_id[n]}" if tracked else ""  # type: ignore[index]
        label = f"{found.names[n]}{track} {found.confidence[n]:.2f}"
        draw_box(picture, found.xyxy[n].tolist(), colour_of(int(found.class_id[n])), label)
    return picture


def sheet(rows: Sequence[Sequence[Tile]], side: int = 200) -> Image.Image:
    """A grid of captioned pictures."""
    columns, step = max([1, *map(len, rows)]), (side + 8, side + 28)
    page = Image.new("RGB", (columns * step[0] + 8, max(1, len(rows)) * step[1] + 8), "white")
    draw = ImageDraw.Draw(page)
    for row, tiles in enumerate(rows):
        for column, (picture, caption) in enumerate(tiles):
            x, y = 8 + column * step[0], 8 + row * step[1]
            page.paste(fitted(picture, side, (238, 238, 238)), (x, y))
            caption = " ".join(caption.split())[-200:]
            while draw.textlength(caption, _font(12)) > side:
                caption = "..." + caption[4:]
            draw.text((x, y + side + 3), caption, "black", _font(12))
    return page


def fitted(picture: Image.Image, side: int, fill: Colour) -> Image.Image:
    """Centred on a square."""
    longest = max(picture.size)
    size = max(1, picture.width * side // longest), max(1, picture.height * side // longest)
    square = Image.new("RGB", (side, side), fill)
    square.paste(picture.resize(size), ((side - size[0]) // 2, (side - size[1]) // 2))
    return square


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"):
        raise JnnError(f"cannot save a picture as {path}", "end its name with .jpg or .png")


def save_picture(picture: Image.Image, path: Path) -> None:
    check_picture_name(path)
    with replacing(path) as scratch:
        lossy = path.suffix.lower() in (".jpg", ".jpeg", ".webp")
        picture.save(scratch, None, **({"quality": 90} if lossy else {}))


@lru_cache(maxsize=16)
def _font(size: int) -> Any:
    return ImageFont.load_default(size)
