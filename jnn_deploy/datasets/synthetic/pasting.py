"""Training pairs with no labelling: patterns pasted on photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from jnn_deploy.datasets import augment
from jnn_deploy.datasets.pairs import Framing, Pairs, Rng, Scene, held_out, holds_query, pick
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.examples import without_margins
from jnn_deploy.imaging.images import flatten, list_images, read_image, upright_size

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class PastedPairs:
    patterns: Sequence[Path]
    photos: Sequence[Path]
    positives: float = 0.5
    variety: float = 1.0  # up to 1: how far a sighting may differ from its query; 0: size alone
    photo_crops: float = 0.12  # the share of queries that are a piece of a photo

    def split(self) -> tuple["PastedPairs", "PastedPairs"]:
        """For training and for validation, with no pattern and no photo in common."""
        patterns, photos = held_out(self.patterns), held_out(self.photos)
        training, validation = (
            replace(self, patterns=patterns[n], photos=photos[n]) for n in (0, 1)
        )
        return training, validation

    def pairs(self, rng: Rng, count: int, framing: Framing) -> Pairs:
        labels = rng.choice(len(self.patterns), count, replace=count > len(self.patterns)).tolist()
        things = {label: load_pattern(self.patterns[label]) for label in labels}
        for index in np.flatnonzero(rng.random(count) < self.photo_crops).tolist():
            labels[index] = len(self.patterns) + index
            things[labels[index]] = self._photo_crop(rng)
        scenes = []
        for label, holds in zip(labels, holds_query(rng, count, self.positives), strict=True):
            clutter = rng.integers(len(self.patterns), size=rng.integers(3)).tolist()
            others = [
                other for other in (*clutter, *rng.choice(labels, 2).tolist()) if other != label
            ]
            shown = [label] * int(holds) * (1 + (rng.random() < 0.2)) + others[::-1]
            things |= {n: load_pattern(self.patterns[n]) for n in shown if n not in things}
            scenes.append(self._scene(rng, [(n, things[n]) for n in shown], framing))
        return Pairs([self._query(rng, things[label]) for label in labels], labels, scenes)

    def _background(self, rng: Rng, size: tuple[int, int]) -> Image.Image:
        crop = augment.random_crop(rng, load_photo(pick(rng, self.photos)), size, least=0.25)
        return ImageOps.mirror(crop) if rng.random() < 0.5 else crop

    def _photo_crop(self, rng: Rng) -> Image.Image:
        size = 192, int(rng.integers(80, 193))
        size = size if rng.random() < 0.5 else size[::-1]
        tries = [
            augment.random_crop(rng, load_photo(pick(rng, self.photos)), size, 0.15) for _ in "ab"
        ]
        return max(tries, key=lambda crop: crop.entropy()).convert("RGBA")

    def _scene(self, rng: Rng, things: list[tuple[int, Image.Image]], framing: Framing) -> Scene:
        """Things are placed in the order given, and left out when there is no room."""
        image = self._background(rng, framing.size)
        placed: list[tuple[int, Box, Image.Image, np.ndarray]] = []
        for label, pattern in things:
            extent = framing.extent(rng) * (rng.uniform(0.35, 1) if len(placed) > 1 else 1)
            look, corners = _look(rng, pattern, extent, self.variety)
            if box := _free_spot(rng, look.size, framing.size, [other[1] for other in placed]):
                placed.append((label, box, look, corners + box[:2]))
        for _, box, look, corners in placed[::-1]:
            if self.variety:
                _back_with_a_panel(rng, image, look, box, corners)
        for _, box, look, _ in placed[::-1]:
            image.paste(look, (int(box[0]), int(box[1])), look)
            if rng.random() < 0.15 * self.variety:
                self._cover_a_part(rng, image, box)
        boxes = np.array([box for _, box, _, _ in placed], np.float32).reshape(-1, 4)
        image = augment.photograph(rng, image) if self.variety else image
        return Scene(image, boxes, [label for label, *_ in placed])

    def _cover_a_part(self, rng: Rng, image: Image.Image, box: Box) -> None:
        w, h = (max(2, int((box[i + 2] - box[i]) * rng.uniform(0.2, 0.55))) for i in (0, 1))
        mask = Image.new("L", (w, h))
        ImageDraw.Draw(mask).ellipse((0, 0, w, h), 255)
        at = int(rng.uniform(box[0], box[2]) - w / 2), int(rng.uniform(box[1], box[3]) - h / 2)
        image.paste(self._background(rng, (w, h)), at, mask)

    def _query(self, rng: Rng, pattern: Image.Image) -> Image.Image:
        """As users supply one: mostly clean artwork with a margin, sometimes cut from a photo."""
        from_photo = rng.random() < 0.3 * self.variety
        if from_photo:
            pattern = augment.tilt(rng, pattern, 0.4)[0]
        margins = np.abs(rng.normal(0, 0.05, 4)) * max(pattern.size) * (rng.random() < 0.7)
        if rng.random() < 0.12 * self.variety:
            side = rng.integers(4)
            margins[side] = -rng.uniform(0.05, 0.3) * pattern.size[side % 2]
        left, top, right, bottom = margins.astype(int).tolist()
        pattern = pattern.crop((-left, -top, pattern.width + right, pattern.height + bottom))
        if from_photo or rng.random() < 0.2 * self.variety:
            ground = augment.contrasting_colour(rng, augment.brightness(pattern))
            query = Image.new("RGB", pattern.size, tuple(ground.astype(int)))
            if from_photo:
                query = Image.blend(query, self._background(rng, query.size), rng.random() ** 2)
            query.paste(pattern, mask=pattern)
        else:
            query = flatten(pattern)
        if rng.random() < 0.3:
            query.thumbnail((int(rng.integers(56, 160)),) * 2, Image.Resampling.BILINEAR)
        return augment.photograph(rng, query) if from_photo else query


def read_pasted(
    patterns: Path | None, photos: Path | None, positives: float = 0.5, variety: float = 1.0
) -> tuple[PastedPairs, list[str]]:
    """From two folders. Also gives a note for each file that had to be skipped."""
    lists, notes = [], []
    for flag, folder in (("--patterns", patterns), ("--photos", photos)):
        sound = []
        for path in list_images(folder, recursive=True) if folder else ():
            try:
                upright_size(path)
                sound.append(path)
            except JnnError as error:
                notes.append(f"{error.cause}; it was skipped")
        if not sound:
            raise JnnError(
                f"there are no pictures in {flag} {folder or ''}", "give a folder of them"
            )
        lists.append(sound)
    return PastedPairs(lists[0], lists[1], positives, variety), notes


def _look(
    rng: Rng, pattern: Image.Image, extent: float, variety: float
) -> tuple[Image.Image, np.ndarray]:
    """One sighting of the pattern, trimmed to its box, and the corners of the plane it lies on."""
    scale = extent / max(pattern.size)
    size = max(8, round(pattern.width * scale)), max(4, round(pattern.height * scale))
    look = pattern.resize(size, Image.Resampling.BILINEAR)
    if rng.random() < 0.55 * variety:
        look = augment.recolour(rng, look)
    if rng.random() < 0.25 * variety:
        look = augment.bend(rng, look)
    corners = np.multiply([[0, 0], [1, 0], [1, 1], [0, 1]], look.size)
    if variety:
        look, corners = augment.tilt(rng, look, variety)
    trim = look.getbbox() or (0, 0, *look.size)
    return look.crop(trim), corners - trim[:2]


def _free_spot(
    rng: Rng, size: tuple[int, int], room: tuple[int, int], taken: list[Box]
) -> Box | None:
    for _ in range(6):
        x, y = (
            round(rng.uniform(*np.sort((-0.05 * side, space - 0.95 * side))))
            for side, space in zip(size, room, strict=True)
        )
        box = (x, y, x + size[0], y + size[1])
        if not any(x < t[2] and t[0] < box[2] and y < t[3] and t[1] < box[3] for t in taken):
            return box
    return None


def _back_with_a_panel(
    rng: Rng, image: Image.Image, look: Image.Image, box: Box, corners: np.ndarray
) -> None:
    """Most marks sit on a plain surface; all that would be lost in the photo get one."""
    level = augment.brightness(look)
    behind = np.asarray(image.crop(box).convert("L")).mean()
    if abs(level - behind) > 45 and rng.random() < 0.5:
        return
    centre = corners.mean(0)
    outline = centre + (corners - centre) * (1 + rng.exponential(0.5, 2)) + rng.normal(0, 2, (4, 2))
    mask, opacity = Image.new("L", image.size), int(rng.uniform(190, 255))
    if rng.random() < 0.75:
        ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), opacity)
    else:
        reach = np.ptp(outline, axis=0) * 0.6
        ImageDraw.Draw(mask).ellipse([*(centre - reach), *(centre + reach)], opacity)
    image.paste(tuple(augment.contrasting_colour(rng, level).astype(int)), mask=mask)


@lru_cache(maxsize=1280)
def load_photo(path: Path) -> Image.Image:
    photo = flatten(read_image(path))
    photo.thumbnail((1024, 1024))
    return photo


def load_pattern(path: Path) -> Image.Image:
    pattern = without_margins(read_image(path)).convert("RGBA")
    pattern = pattern.crop(pattern.getbbox())
    pattern.thumbnail((320, 320))
    return pattern
