"""Boxes and captions on pictures."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from jnn_deploy._support.files import replacing
from jnn_deploy.errors import JnnError

Colour = tuple[int, int, int]
Box = tuple[float, float, float, float]
Tile = tuple[Image.Image, str]  # a picture and its caption
GREEN = (40, 200, 80)
RED = (235, 60, 50)
GREY = (170, 170, 170)
PALE_GREY = (238, 238, 238)
_MARGIN = 8  # pixels between the tiles of a contact sheet
_CAPTION_HEIGHT = 20
_NUMBER_SIZES = (14, 40)
_DISTINCT = (
    "3cdc50 ff3cc8 ffe119 3c78ff ff7d14 32e6f0 e6194b a050ff ffffff 0a9678 "
    "ffb4c8 a06428 c8ff8c 1e2896 aac8ff 800030"
).split()


def colour_of(number: int) -> Colour:
    if number < len(_DISTINCT):
        red, green, blue = bytes.fromhex(_DISTINCT[number])
        return red, green, blue
    r, g, b = colorsys.hsv_to_rgb(number * 0.618 % 1, 0.45 + 0.25 * (number % 3), 1)
    return int(255 * r), int(255 * g), int(255 * b)


def ink_of(number: int) -> Colour:
    """As `colour_of`, but dark enough to show on paper."""
    colour = colour_of(number)
    shade = min(1.0, 140 / _brightness(colour))
    red, green, blue = colour
    return int(red * shade), int(green * shade), int(blue * shade)


def _brightness(colour: Colour) -> float:
    red, green, blue = colour
    return 0.3 * red + 0.59 * green + 0.11 * blue


def line_width(picture: Image.Image) -> int:
    return max(2, round(max(picture.size) / 640))


def draw_box(
    picture: Image.Image,
    box: Sequence[float] | NDArray[np.floating],
    colour: Colour,
    label: str = "",
) -> None:
    ImageDraw.Draw(picture).rectangle(tuple(box), outline=colour, width=line_width(picture))
    if label:
        draw_label(picture, tuple(box), colour, label, taken=[])


def draw_label(
    picture: Image.Image, box: Sequence[float], colour: Colour, label: str, taken: list[Box]
) -> None:
    """Above the box, or else near it where no label in `taken` is. With no room, not at all."""
    draw = ImageDraw.Draw(picture)
    line = line_width(picture)
    font = _font(6 * line + 1)
    label = " ".join(label.split())[:60]
    width = draw.textlength(label, font) + 2 * line
    height = 8 * line
    left, top, _, bottom = box[:4]
    x = max(0, min(left, picture.width - width))
    for wanted_y in (top - height, bottom, top, top - 2 * height, bottom + height):
        y = max(0, min(wanted_y, picture.height - height))
        area = (x, y, x + width, y + height)
        if not any(_intersect(area, other) for other in taken):
            taken.append(area)
            draw.rectangle(area, colour)
            ink = "white" if _brightness(colour) < 120 else "black"
            draw.text((x + line, y + height / 2), label, fill=ink, font=font, anchor="lm")
            return


def _intersect(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def legend(picture: Image.Image, entries: Sequence[tuple[Colour, str]]) -> Image.Image:
    """Of a size that suits that picture."""
    line = line_width(picture)
    font = _font(6 * line + 1)
    step = 8 * line
    most = max(1, picture.height // step - 2)
    shown = [(colour, shortened(text)) for colour, text in entries[:most]]
    if len(entries) > most:
        shown.append((GREY, f"and {len(entries) - most} more"))
    width = step + 3 * line + round(max(font.getlength(text) for _, text in shown))
    height = step * len(shown) + 2 * line

    panel = Image.new("RGB", (width + 1, height + 1))
    draw = ImageDraw.Draw(panel)
    draw.rectangle((0, 0, width, height), "white", "black")
    for number, (colour, text) in enumerate(shown):
        y = line + number * step
        draw.rectangle((2 * line, y + line, step, y + step - line), colour, "black")
        draw.text((step + 2 * line, y + step / 2), text, fill="black", font=font, anchor="lm")
    return panel


def draw_legend(
    picture: Image.Image, entries: Sequence[tuple[Colour, str]], boxes: NDArray[np.floating]
) -> None:
    """In the corner where it hides the fewest of `boxes`, an array [n, 4]."""
    panel = legend(picture, entries)

    def boxes_under(at: tuple[int, int]) -> int:
        ends = at[0] + panel.width, at[1] + panel.height
        return int(((boxes[:, :2] < ends) & (boxes[:, 2:] > at)).all(1).sum())

    xs = (0, max(0, picture.width - panel.width))
    ys = (0, max(0, picture.height - panel.height))
    picture.paste(panel, min(((x, y) for y in ys for x in xs), key=boxes_under))


def number_size(outline: NDArray[np.floating]) -> float:
    """The height in pixels of the number on a symbol with those corners."""
    return float(np.clip(0.4 * np.ptp(outline, axis=0).max(), *_NUMBER_SIZES))


def draw_number(
    picture: Image.Image, bottom_left: Sequence[float], size: float, colour: Colour, number: int
) -> None:
    draw = ImageDraw.Draw(picture)
    font = _font(round(size))
    left, bottom = bottom_left
    right = left + font.getlength(str(number)) + 0.3 * size
    draw.rectangle((left, bottom - size, right, bottom), colour)
    draw.text(((left + right) / 2, bottom - size / 2), str(number), "white", font, anchor="mm")


def draw_dot(
    picture: Image.Image, centre: Sequence[float], radius: float, colour: Colour, text: str
) -> None:
    draw = ImageDraw.Draw(picture)
    x, y = centre
    draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill=colour, outline="black")
    font_size = max(1, round(radius * 3.1 / max(2.2, len(text))))
    draw.text((x, y), text, fill="black", font=_font(font_size), anchor="mm")


def shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 48 else f"{text[:36]}...{text[-9:]}"


def sheet(rows: Sequence[Sequence[Tile]], side: int = 200) -> Image.Image:
    """A contact sheet: a grid of captioned pictures."""
    columns = max([1, *map(len, rows)])
    step_x = side + _MARGIN
    step_y = side + _MARGIN + _CAPTION_HEIGHT
    size = (columns * step_x + _MARGIN, max(1, len(rows)) * step_y + _MARGIN)
    page = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(page)
    for row, tiles in enumerate(rows):
        for column, (picture, caption) in enumerate(tiles):
            x = _MARGIN + column * step_x
            y = _MARGIN + row * step_y
            page.paste(fitted(picture, side, PALE_GREY), (x, y))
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
        if path.suffix.lower() in (".jpg", ".jpeg", ".webp"):
            picture.save(scratch, quality=90)
        else:
            picture.save(scratch)


@lru_cache(maxsize=64)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
