"""What is drawn on a marked PDF page, as PDF's operators. All lengths are in the page's pixels."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jnn_deploy.imaging import drawing
from jnn_deploy.imaging.drawing import Colour

# Fonts that every viewer supplies. The second has Greek, Cyrillic, Chinese and Japanese.
LATIN_FONT = "/JnnLatin"
OTHER_FONT = "/JnnOther"
_DIGIT_WIDTH = 0.556  # these are in font sizes
_LATIN_WIDTH = 0.6  # more than the mean of Helvetica's letters
_ROW_HEIGHT = 1.5
_THINNEST_LINE = 1.5
_LEGEND_FONT = 1 / 110  # of the page's longer side
_LEAST_LEGEND_FONT = 16
_LARGEST_LEGEND = (0.4, 0.8)  # of the page's width and height


class Drawing(NamedTuple):
    operators: str
    bounds: NDArray[np.floating]  # x1, y1, x2, y2


class LegendRow(NamedTuple):
    colour: Colour | None  # of its swatch
    name: str
    counts: Sequence[str]


def line_width(outline: NDArray[np.floating]) -> float:
    return max(_THINNEST_LINE, 0.03 * float(np.ptp(outline, axis=0).max()))


def numbered_outline(outline: NDArray[np.floating], number: int, colour: Colour) -> Drawing:
    """The number stands on the outline's top left. The bounds are centred on the outline."""
    first, *others = (f"{x:.2f} {y:.2f}" for x, y in outline)
    operators = [f"{_rgb(colour)} RG {line_width(outline):.2f} w {first} m"]
    operators += [f"{point} l" for point in others]
    operators.append("s")

    left, top = outline.min(0)
    size = drawing.number_size(outline)
    width = size * (_DIGIT_WIDTH * len(str(number)) + 0.3)
    operators.append(_filled(colour, left, top - size, width, size))
    operators.append(_text(str(number), left + 0.15 * size, top - 0.15 * size, size, "1 g"))
    margin = max(size, width - np.ptp(outline[:, 0])) + line_width(outline)
    bounds = np.concatenate([outline.min(0) - margin, outline.max(0) + margin])
    return Drawing(" ".join(operators), bounds)


class Legend:
    """A table with a row for each query, sized to fit its page."""

    def __init__(self, rows: Sequence[LegendRow], page_size: tuple[int, int]) -> None:
        self._rows = [row._replace(name=drawing.shortened(row.name)) for row in rows]
        # In font sizes: a swatch and the name, and then each column of counts.
        self._name_width = 2.2 + max(_text_width(row.name) for row in self._rows)
        self._count_width = 1 + max(_text_width(count) for row in rows for count in row.counts)
        width = self._name_width + self._count_width * len(rows[0].counts) + 0.5
        height = _ROW_HEIGHT * len(rows) + 0.5
        room = np.multiply(_LARGEST_LEGEND, page_size) / (width, height)
        wanted_size = max(_LEGEND_FONT * max(page_size), _LEAST_LEGEND_FONT)
        self._font_size = min(wanted_size, float(room.min()))
        self.size = (width * self._font_size, height * self._font_size)

    def drawn_at(self, left: float, top: float) -> Drawing:
        size = self._font_size
        width, height = self.size
        frame = f"{left:.2f} {top:.2f} {width:.2f} {height:.2f} re"
        operators = [f"1 g 0 G {size / 16:.2f} w {frame} B"]
        for number, row in enumerate(self._rows, 1):
            baseline = top + size * (_ROW_HEIGHT * number - 0.15)
            if row.colour:
                operators.append(_filled(row.colour, left + size / 2, baseline - 0.85 * size, size))
            operators.append(_text(row.name, left + 2 * size, baseline, size))
            for column, count in enumerate(row.counts, 1):
                start = self._name_width + column * self._count_width - _text_width(count)
                operators.append(_text(count, left + size * start, baseline, size))
        bounds = np.array([left - size, top - size, left + width + size, top + height + size])
        return Drawing(" ".join(operators), bounds)


def _rgb(colour: Colour) -> str:
    return " ".join(f"{value / 255:.3f}" for value in colour)


def _filled(colour: Colour, left: float, top: float, width: float, height: float = 0.0) -> str:
    """With no height, a square."""
    return f"{_rgb(colour)} rg {left:.2f} {top:.2f} {width:.2f} {height or width:.2f} re f"


def _is_latin(character: str) -> bool:
    return bool(character.encode("cp1252", "ignore"))


def _text_width(text: str) -> float:
    if text.isdecimal():
        return _DIGIT_WIDTH * len(text)
    return sum(_LATIN_WIDTH if _is_latin(character) else 1 for character in text)


def _text(text: str, left: float, baseline: float, size: float, fill: str = "0 g") -> str:
    """In hexadecimal, so that no name can be taken for an operator."""
    operators = [f"{fill} BT 1 0 0 -1 {left:.2f} {baseline:.2f} Tm"]  # pixels count downwards
    for is_latin, run in groupby(text, _is_latin):
        font, encoding = (LATIN_FONT, "cp1252") if is_latin else (OTHER_FONT, "utf-16-be")
        operators.append(f"{font} {size:.2f} Tf <{''.join(run).encode(encoding).hex()}> Tj")
    return " ".join([*operators, "ET"])
