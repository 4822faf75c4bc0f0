"""Boxes and captions on pictures."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from jnn_deploy._support.files import replacing
from jnn_deploy.errors import JnnError

Colour = tuple[int, int, int]
Box = tuple[float, float, float, float]
Tile = tuple[Image.Image, str]  # a picture and its caption
GREEN, RED, GREY = (40, 200, 80), (235, 60, 50), (170, 170, 170)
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
    red, green, blue = colour_of(number)
    shade = min(1.0, 140 / (0.3 * red + 0.59 * green + 0.11 * blue))
    return int(red * shade), int(green * shade), int(blue * shade)


def line_width(picture: Image.Image) -> int:
    return max(2, round(max(picture.size) / 640))


def draw_box(picture: Image.Image, box: Any, colour: Colour, label: str = "") -> None:
    ImageDraw.Draw(picture).rectangle(tuple(box), outline=colour, width=line_width(picture))
    if label:
        draw_label(picture, box, colour, label, [])


def draw_label(
    picture: Image.Image, box: Sequence[float], colour: Colour, label: str, taken: list[Box]
) -> None:
    """Above the box, or else near it where no label in `taken` is. With no room, not at all."""
    draw, line = ImageDraw.Draw(picture), line_width(picture)
    font, label = _font(6 * line + 1), " ".join(label.split())[:60]
    width, height = draw.textlength(label, font) + 2 * line, 8 * line
    x = max(0, min(box[0], picture.width - width))
    for y in (box[1] - height, box[3], box[1], box[1] - 2 * height, box[3] + height):
        y = max(0, min(y, picture.height - height))
        if not any(x < t[2] and t[0] < x + width and y < t[3] and t[1] < y + height for t in taken):
            taken.append((x, y, x + width, y + height))
            draw.rectangle(taken[-1], colour)
            dark = 0.3 * colour[0] + 0.59 * colour[1] + 0.11 * colour[2] < 120
            draw.text((x + line, y + height / 2), label, "white" if dark else "black", font, "lm")
            return


def draw_legend(picture: Image.Image, entries: Sequence[tuple[Colour, str]], boxes: Any) -> None:
    """In the corner where it hides the fewest of `boxes`, an array [n, 4]."""
    draw, line = ImageDraw.Draw(picture), line_width(picture)
    font, step = _font(6 * line + 1), 8 * line
    most = max(1, picture.height // step - 2)
    rest = [(GREY, f"and {len(entries) - most} more")] * (len(entries) > most)
    shown = [(colour, _shortened(text)) for colour, text in entries[:most]] + rest
    width = step + 3 * line + max(draw.textlength(text, font) for _, text in shown)
    height = step * len(shown) + 2 * line

    def hidden(at: tuple[float, float]) -> int:
        ends = at[0] + width, at[1] + height
        return int(((boxes[:, :2] < ends) & (boxes[:, 2:] > at)).all(1).sum())

    xs, ys = (0, max(0, picture.width - width)), (0, max(0, picture.height - height))
    left, top = min(((x, y) for y in ys for x in xs), key=hidden)
    draw.rectangle((left, top, left + width, top + height), "white", "black")
    for number, (colour, text) in enumerate(shown):
        y = top + line + number * step
        draw.rectangle((left + 2 * line, y + line, left + step, y + step - line), colour, "black")
        draw.text((left + step + 2 * line, y + step / 2), text, "black", font, "lm")


def draw_dot(
    picture: Image.Image, centre: Sequence[float], radius: float, colour: Colour, text: str
) -> None:
    draw, (x, y) = ImageDraw.Draw(picture), centre
    draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour, "black")
    draw.text((x, y), text, "black", _font(max(1, round(radius * 3.1 / max(2.2, len(text))))), "mm")


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 48 else f"{text[:36]}...{text[-9:]}"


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
