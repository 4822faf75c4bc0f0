"""Made-up goods to train on: packs in several flavours, and turned parts in several makes."""

import numpy as np
from PIL import Image, ImageDraw

from export.studio import Rng, Studio, colour, contrasting, fitted


def pack(studio: Studio, flavour: Rng, photos: list[Image.Image]) -> Image.Image:
    """The studio's `rng` settles the brand's layout, and `flavour` the colours and small print."""
    rng = studio.rng
    height, width = 256, int(256 * studio.pick([0.35, 0.5, 0.65, 0.7, 0.75, 0.8, 1.0, 1.4]))
    grounds = [colour(rng), colour(rng)]
    changed = int(rng.random() < 0.35)
    tint = np.array(colour(flavour)) * (share := flavour.uniform(0.55, 1)) + 235 * (1 - share)
    grounds[changed] = (int(tint[0]), int(tint[1]), int(tint[2]))
    image = Image.new("RGBA", (width, height), grounds[0])
    top, slope, depth = rng.uniform(0.3, 0.7), rng.normal(0, 0.1), rng.uniform(0.15, 0.7)
    band = [(0, top - slope), (1, top + slope), (1, top + slope + depth), (0, top - slope + depth)]
    ImageDraw.Draw(image).polygon([(x * width, y * height) for x, y in band], grounds[1])

    def put(part: Image.Image, x: float, y: float, across: float, down: float) -> None:
        part = fitted(part, across * width, down * height)
        image.paste(
            part, (int(x * width - part.width / 2), int(y * height - part.height / 2)), part
        )

    own = flavour if rng.random() < 0.5 else np.random.default_rng(rng.integers(1 << 30))
    picture = photos[own.integers(len(photos))].resize((160, 120)).convert("RGBA")
    oval = Image.new("L", picture.size)
    ImageDraw.Draw(oval).ellipse((0, 0, *picture.size), 255)
    picture.putalpha(oval)
    put(picture, rng.uniform(0.35, 0.65), rng.uniform(0.65, 0.8), rng.uniform(0.5, 1), 0.42)
    brand = studio.pick([studio.word, studio.badge, studio.lockup])(colour(rng))
    put(brand, 0.5, rng.uniform(0.2, 0.33), rng.uniform(0.6, 0.9), 0.33)
    line, spot = rng.uniform(0.45, 0.6), rng.uniform(0.2, 0.8)
    studio.rng = flavour
    put(studio.word(contrasting(flavour, grounds[0])), 0.5, line, 0.65, 0.11)
    put(studio.icon(colour(flavour)), spot, 0.82, 0.3, 0.2)

    outline, pinch = Image.new("L", image.size), studio.pick([0, 0.02, 0.05]) * width
    ys = np.linspace(0, height, 12)
    inset = pinch * np.abs(np.sin(np.pi * ys / height)) ** 0.5
    edge = [*zip(inset, ys, strict=True), *zip(width - inset, ys[::-1], strict=True)]
    ImageDraw.Draw(outline).polygon(np.ravel(edge).tolist(), 255)
    image.putalpha(outline)
    return image


def part(rng: Rng, make: Rng) -> Image.Image:
    """A shaded solid of revolution, as a knob, pin or fitting. `make` changes one section."""
    count = int(rng.integers(2, 5))
    sections = [_section(rng) for _ in range(count)]
    finish = _finish(rng)
    finishes = [finish if rng.random() < 0.75 else _finish(rng) for _ in range(count)]
    changed = int(make.integers(count))
    sections[changed] = _section(make)
    if make.random() < 0.6:
        finishes = [_finish(make)] * count
    radius = np.concatenate(sections)[:, None]
    paint = np.repeat(finishes, [len(section) for section in sections], 0)[:, None]
    across = np.linspace(-64, 64, 128)[None] / radius
    facing = np.sqrt(np.clip(1 - across**2, 0, 1))
    slope = np.tanh(np.gradient(radius, axis=0))
    light = rng.normal(0, 0.4)
    shade = 0.3 + 0.7 * facing + 0.3 * across * light + 0.45 * slope
    shine = rng.uniform(20, 170) * np.exp(-((across - light) ** 2) / 0.04) * (1 + slope)
    pixels = np.dstack([paint * shade[..., None] + shine[..., None], 255 * (facing > 0)])
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _section(rng: Rng) -> np.ndarray:
    """Radii along its length: straight, tapered or domed, and perhaps ribbed."""
    t = np.linspace(0, 1, int(np.exp(rng.uniform(2.7, 5))))
    shapes = (np.ones_like(t), np.ones_like(t), 1 - 0.7 * t, np.sqrt(1.05 - (1 - t) ** 2))
    ribs = (rng.random() < 0.4) * 2.5 * np.sin(t * len(t) / rng.uniform(1.2, 3))
    return np.maximum(rng.uniform(14, 58) * shapes[rng.integers(4)] + ribs, 2)


def _finish(rng: Rng) -> np.ndarray:
    if rng.random() < 0.35:
        return np.array(colour(rng), float)
    return rng.uniform(25, 210) * np.array([1, 1, 1] if rng.random() < 0.75 else [1.1, 0.95, 0.6])


def diagram(rng: Rng, variant: Rng | None) -> Image.Image:
    """A symbol of a technical drawing. `variant` adds one stroke to it."""
    width, height = 240, int(240 * rng.choice([0.4, 0.6, 1, 1]))
    image = Image.new("RGBA", (width + 16, height + 16))
    draw, weight = ImageDraw.Draw(image), int(rng.integers(4, 12))
    ink = (15, 15, 15) if rng.random() < 0.7 else colour(rng)
    whole = (8, 8, width + 8, height + 8)
    if (outline := rng.random()) < 0.6:
        (draw.ellipse if outline < 0.35 else draw.rectangle)(whole, None, ink, weight)
    for source in [rng] * int(rng.integers(2, 6)) + [variant] * (variant is not None):
        assert source
        ends = 8 + source.integers(0, 5, (2, 2)) * (width / 4, height / 4)
        box = [*ends.min(0), *(ends.max(0) + 1)]
        if (kind := source.random()) < 0.7:
            draw.line(ends.ravel().tolist(), ink, weight)
        elif kind < 0.9:
            start = 90 * int(source.integers(4))
            draw.arc(box, start, start + 90 * int(source.integers(1, 5)), ink, weight)
        else:
            draw.polygon([*ends.ravel(), ends[0, 0], ends[1, 1]], ink)
    return image
