"""Made-up marks to train on: words, icons, badges and plates."""

import colorsys
import functools
import io
import json
import re
import string
from pathlib import Path
from typing import TypeVar

import numpy as np
import resvg_py
from PIL import Image, ImageDraw, ImageFont

SIDE = 224
ICON_SETS = ("noto", "fluent-emoji-flat", "game-icons", "mdi")
# Nothing is used that is named like a brand, a traffic sign or a part in the test sets.
LEFT_OUT = re.compile(
    "logo|brand|adidas|apple|bmw|citro|coca|coke|cola|dhl|fedex|ferrari|ford|google|gmail|"
    r"(^|[^a-z])(hp|mac|mini|un)([^a-z]|$)|heineken|intel|mcdonald|nbc|nike|pepsi|porsche|puma|"
    "red.?bull|sprite|starbucks|texaco|unicef|united.nations|vodafone|yahoo|"
    r"chazz|estrella|lays|ossi|pom.?bear|pringle|rimi|taffel|terra|arun|bkt|dream|jio|kuhl|"
    r"philips|tata|ipl|traffic|road|sign|no.entry|prohibited|crossing|screw|bolt"
)
NEAR_COPIES = re.compile("skin-tone|-(light|medium|dark)$|-outline$|-off$|duplicates|gradients")
NOT_LATIN = re.compile("Emoji|Fallback|D050000L|Symbol|Math|Initials|Hairline|Thin|NotoMono")
NAMESPACES = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
T = TypeVar("T")
Rng = np.random.Generator
Colour = tuple[int, int, int]


def colour(rng: Rng) -> Colour:
    kind = rng.random()
    if kind < 0.35:
        return (20, 20, 20) if kind < 0.17 else (250, 250, 250)
    r, g, b = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.55, 1), rng.uniform(0.35, 1))
    return int(255 * r), int(255 * g), int(255 * b)


def contrasting(rng: Rng, other: Colour) -> Colour:
    while abs(np.dot(np.subtract(ink := colour(rng), other), (0.3, 0.59, 0.11))) < 70:
        pass
    return ink


def fitted(image: Image.Image, width: float, height: float) -> Image.Image:
    """Trimmed to its content and scaled to fit."""
    image = image.crop(image.getbbox())
    scale = min(width / image.width, height / image.height)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def stacked(first: Image.Image, second: Image.Image, gap: int, across: bool) -> Image.Image:
    if across:
        turn = Image.Transpose.TRANSPOSE
        return stacked(first.transpose(turn), second.transpose(turn), gap, False).transpose(turn)
    both = Image.new("RGBA", (max(first.width, second.width), first.height + gap + second.height))
    both.paste(first, ((both.width - first.width) // 2, 0))
    both.paste(second, ((both.width - second.width) // 2, first.height + gap))
    return both


def rendered(svg: str, side: int) -> Image.Image:
    png = resvg_py.svg_to_bytes(svg_string=svg, width=side, skip_system_fonts=True)
    return Image.open(io.BytesIO(png)).convert("RGBA")


class Studio:
    """Draws made-up marks from words, icons and shapes.

    Drawing again from the same `rng` with a `twist` gives a look-alike: one letter, digit or icon
    differs, and all else stays.
    """

    def __init__(self, icons: Path, fonts: Path, rng: Rng) -> None:
        self.rng = rng
        self.twist: Rng | None = None
        self.icons = {name: self._read_icons(icons / name / "icons.json") for name in ICON_SETS}
        files = sorted(p for p in fonts.rglob("*.[ot]tf") if not NOT_LATIN.search(p.name))
        folders = sorted({path.parent for path in files})
        self.families = [[path for path in files if path.parent == folder] for folder in folders]

    @staticmethod
    def _read_icons(path: Path) -> list[str]:
        content = json.loads(path.read_text(encoding="utf-8"))
        box = f"0 0 {content.get('width', 16)} {content.get('height', 16)}"
        return [
            f'<svg {NAMESPACES} viewBox="{box}">{icon["body"]}</svg>'
            for name, icon in content["icons"].items()
            if not LEFT_OUT.search(name) and not NEAR_COPIES.search(name)
        ]

    def pick(self, items: list[T]) -> T:
        return items[int(self.rng.integers(len(items)))]

    def take_twist(self) -> Rng | None:
        twist, self.twist = self.twist, None
        return twist

    def respelt(self, text: str) -> str:
        if not (twist := self.take_twist()):
            return text
        at = int(twist.integers(len(text)))
        kinds = (string.digits, string.ascii_uppercase, string.ascii_lowercase)
        letters = next((kind for kind in kinds if text[at] in kind), kinds[1])
        return text[:at] + twist.choice(list(letters.replace(text[at], ""))) + text[at + 1 :]

    def code(self, ink: Colour) -> Image.Image:
        """One to three digits or capitals."""
        letters = string.digits if self.rng.random() < 0.7 else string.ascii_uppercase
        text = self.respelt("".join(self.rng.choice(list(letters), self.pick([1, 2, 2, 2, 3]))))
        image, font = Image.new("RGBA", (400, 200)), self.font(96)
        weight = int(self.rng.integers(4))
        ImageDraw.Draw(image).text((30, 20), text, ink, font, stroke_width=weight)
        return image.crop(image.getbbox())

    def icon(self, ink: Colour) -> Image.Image:
        icons = self.icons[self.rng.choice(ICON_SETS, p=(0.15, 0.15, 0.35, 0.35))]
        index = int(self.rng.integers(len(icons)))
        if twist := self.take_twist():  # neighbours by name often differ in one detail
            index += int(twist.integers(1, 4))
        svg = icons[index % len(icons)]
        return fitted(rendered(svg.replace("currentColor", f"rgb{ink}"), SIDE), SIDE, SIDE)

    def name(self) -> str:
        rng = self.rng
        sets, start = ("bcdfghjklmnprstvwxyzrstlnq", "aeiouaeoy"), rng.integers(2)
        length = rng.choice(9, p=(0, 0.04, 0.1, 0.16, 0.2, 0.18, 0.14, 0.1, 0.08))
        text = "".join(rng.choice(list(sets[(start + i) % 2])) for i in range(length))
        if LEFT_OUT.search(text):
            return self.name()
        return str(rng.choice([text.upper(), text.title(), text], p=(0.5, 0.35, 0.15)))

    def font(self, size: int) -> ImageFont.FreeTypeFont:
        return _font(self.pick(self.pick(self.families)), size)

    def word(self, ink: Colour) -> Image.Image:
        rng, text, font = self.rng, self.respelt(self.name()), self.font(72)
        if rng.random() < 0.15:
            text += rng.choice([" ", "\n", "-"]) + self.name()
        image = Image.new("RGBA", (1400, 260))
        edge = contrasting(rng, ink) if rng.random() < 0.15 else ink
        ImageDraw.Draw(image).multiline_text(
            (40, 20), text, ink, font, spacing=-8, align="center",
            stroke_width=int(rng.choice([0, 0, 1, 2, 3])), stroke_fill=edge,
        )  # fmt: skip
        if rng.random() < 0.15:
            image = image.transform(image.size, Image.Transform.AFFINE, (1, 0.25, -30, 0, 1, 0), 2)
        image = image.crop(image.getbbox())
        return image.resize((image.width, max(8, int(image.height * rng.uniform(0.85, 1.6)))))

    def swirl(self, ink: Colour) -> Image.Image:
        """An abstract mark: a few curved blades, sometimes repeated around a centre."""
        rng, image = self.rng, Image.new("RGBA", (2 * SIDE, 2 * SIDE))
        t = np.linspace(0, 1, 24)[:, None]
        for _ in range(rng.integers(1, 4)):
            a, b, c, d = rng.uniform(20, 2 * SIDE - 20, (4, 2))
            edges = [(1 - t) ** 2 * a + 2 * t * (1 - t) * bend + t**2 * b for bend in (c, d)]
            points = np.concatenate([edges[0], edges[1][::-1]]).ravel().tolist()
            fill = ink if rng.random() < 0.6 else colour(rng)
            ImageDraw.Draw(image).polygon(points, fill, fill, 8)
        turns = int(rng.choice([1, 1, 2, 3, 4, 6]))
        copies = [image.rotate(360 * n / turns) for n in range(turns)]
        return fitted(functools.reduce(Image.alpha_composite, copies), SIDE, SIDE)

    def symbol(self, ink: Colour) -> Image.Image:
        return self.swirl(ink) if self.rng.random() < 0.25 else self.icon(ink)

    def lockup(self, ink: Colour) -> Image.Image:
        """A symbol above, below or beside a word."""
        rng, across = self.rng, self.rng.random() < 0.35
        word = fitted(self.word(ink), SIDE, SIDE * 0.35)
        side = word.height * rng.uniform(1, 2.2) if across else SIDE * rng.uniform(0.4, 1)
        symbol = fitted(self.symbol(ink if rng.random() < 0.5 else colour(rng)), side, side)
        pair = (symbol, word) if rng.random() < 0.75 else (word, symbol)
        return stacked(*pair, int(rng.integers(2, 14)), across)

    def badge(self, ground: Colour) -> Image.Image:
        """A word, a symbol or both on a disc, plate, shield or polygon."""
        rng, ink = self.rng, contrasting(self.rng, ground)
        inner = self.pick([self.word, self.word, self.symbol, self.lockup])(ink)
        shape = np.clip(inner.width / inner.height * rng.uniform(0.5, 1), 0.75, 3.2)
        kind, w = rng.integers(5), 2 * SIDE
        h = w if kind == 4 else int(w / shape)
        image = Image.new("RGBA", (w, h))
        draw, box = ImageDraw.Draw(image), (0, 0, w - 1, h - 1)
        style = (ground, self.pick([ground, ink, colour(rng)]), int(rng.integers(4, 20)))
        if kind in (0, 4):
            draw.ellipse(box, *style)
        elif kind == 1:
            draw.rounded_rectangle(box, rng.uniform(0, 0.3) * min(w, h), *style)
        elif kind == 2:
            draw.polygon([0, 0, w, 0, w, h * 0.6, w * 0.8, h * 0.85, w / 2, h, w * 0.2, h * 0.85,
                          0, h * 0.6], *style)  # fmt: skip
        else:
            corners = rng.integers(4, 20)
            angles = np.arange(corners) * 2 * np.pi / corners
            reach = 1 - (np.arange(corners) % 2) * (0.2 if corners > 8 else 0)
            points = (1 + reach[:, None] * np.c_[np.sin(angles), np.cos(angles)]) * (w / 2, h / 2)
            draw.polygon(points.ravel().tolist(), *style)
        if kind == 4:
            self._letter_the_rim(image, ink)
        room = (0.72, 0.88, 0.7, 0.62, 0.48)[kind] * rng.uniform(0.85, 1.05)
        inner = fitted(inner, w * room, h * room)
        image.alpha_composite(inner, ((w - inner.width) // 2, (h - inner.height) // 2))
        return image

    def plate(self, ground: Colour) -> Image.Image:
        """A code or an icon in a frame whose shape does not depend on it, as on buttons."""
        rng, side = self.rng, 2 * SIDE
        image = Image.new("RGBA", (side, side))
        draw, corners = ImageDraw.Draw(image), self.pick([0, 0, 0, 1, 1, 3, 4, 5, 6])
        style = (ground, self.pick([ground, colour(rng), colour(rng)]), int(rng.integers(6, 56)))
        if corners == 0:
            draw.ellipse((0, 0, side - 1, side - 1), *style)
        elif corners == 1:
            draw.rounded_rectangle((0, 0, side - 1, side - 1), rng.uniform(0, 0.3) * side, *style)
        else:
            turn = self.pick([0, 180 // corners])
            for fill, inset in ((style[1], 0), (ground, 1.5 * style[2])):
                draw.regular_polygon((SIDE, SIDE, SIDE - inset), corners, turn, fill)
        room = side * {0: 0.56, 1: 0.68, 3: 0.3}.get(corners, 0.45) * rng.uniform(0.85, 1.1)
        inner = fitted(self.pick([self.code, self.icon])(contrasting(rng, ground)), room, room)
        image.alpha_composite(inner, (SIDE - inner.width // 2, SIDE - inner.height // 2))
        return image

    def _letter_the_rim(self, disc: Image.Image, ink: Colour) -> None:
        side, font = disc.width, self.font(60)
        ImageDraw.Draw(disc).ellipse([side * 0.19] * 2 + [side * 0.81] * 2, None, ink, 5)
        text, step = f"{self.name()} {self.name()}".upper(), self.rng.uniform(14, 22)
        for index, letter in enumerate(text):
            layer = Image.new("RGBA", disc.size)
            ImageDraw.Draw(layer).text((side / 2, side * 0.11), letter, ink, font, "mm")
            disc.alpha_composite(layer.rotate((len(text) / 2 - index) * step))

    def mark(self) -> Image.Image:
        makers = (self.word, self.icon, self.swirl, self.lockup, self.badge, self.plate)
        maker = makers[self.rng.choice(6, p=(0.17, 0.17, 0.03, 0.15, 0.23, 0.25))]
        return maker(colour(self.rng))


@functools.lru_cache(maxsize=64)
def _font(path: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
