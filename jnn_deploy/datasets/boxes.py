"""Pictures with labelled boxes, checked against their files before anything uses them."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import to_picture, upright_size

Box = tuple[float, float, float, float]


class Thing(NamedTuple):
    name: str
    box: Box  # x1, y1, x2, y2
    ignored: bool = False  # a crowd, or marked difficult: no example, no miss and no false alarm


@dataclass(frozen=True)
class Photo:
    path: Path
    size: tuple[int, int]  # zero where the annotation does not say
    things: tuple[Thing, ...]

    def crop(self, thing: Thing) -> Image.Image:
        x1, y1, x2, y2 = thing.box
        return to_picture(self.path).crop((int(x1), int(y1), math.ceil(x2), math.ceil(y2)))


@dataclass(frozen=True)
class Annotated:
    photos: list[Photo]
    notes: list[str] = field(default_factory=list)  # each problem, and what was done about it

    def examples(self) -> dict[str, list[tuple[Photo, Thing]]]:
        """By class, in the order of their names."""
        found: dict[str, list[tuple[Photo, Thing]]] = {}
        for photo in self.photos:
            for thing in photo.things:
                if not thing.ignored:
                    found.setdefault(thing.name, []).append((photo, thing))
        return dict(sorted(found.items()))

    def only(self, names: Collection[str]) -> "Annotated":
        """The same photos with these classes' boxes alone."""
        photos = [
            replace(p, things=tuple(t for t in p.things if t.name in names)) for p in self.photos
        ]
        return replace(self, photos=photos)

    def without(self, names: Collection[str]) -> "Annotated":
        """No photo that shows one of these classes, so that they are not even background."""
        photos = [p for p in self.photos if not any(thing.name in names for thing in p.things)]
        return replace(self, photos=photos)

    def lonely(self) -> list[str]:
        """Classes that are in one photo only, and so cannot be both query and target."""
        photos = Counter(
            n for p in self.photos for n in {t.name for t in p.things if not t.ignored}
        )
        return sorted(name for name, count in photos.items() if count == 1)


def checked(
    photos: Iterable[Photo], notes: list[str], source: Path, shares: bool = False
) -> Annotated:
    """Without the photos and boxes that cannot be used, each of them named in the notes.

    With `shares`, boxes are in shares of their photo, whose stated size is 1 by 1.
    """
    sound = []
    for photo in photos:
        try:
            size = upright_size(photo.path)
        except JnnError as error:
            notes.append(f"{error.cause}; the photo was skipped")
            continue
        zoom = [a / b if b > 0 else 1.0 for a, b in zip(size, photo.size, strict=True)]
        if zoom != [1, 1] and not shares:
            alike = math.isclose(*zoom, rel_tol=0.02)
            done = "its boxes were scaled" if alike else "the photo was skipped (is it rotated?)"
            notes.append(f"{photo.path} is {size}, and its annotation says {photo.size}; {done}")
            if not alike:
                continue
        things = []
        for thing in photo.things:
            box = [min(max(x * zoom[n % 2], 0), size[n % 2]) for n, x in enumerate(thing.box)]
            if not thing.name.strip():
                notes.append(f"{photo.path}: the box at {thing.box} has no name; it was skipped")
            elif box[2] - box[0] >= 1 and box[3] - box[1] >= 1:  # false for NaN
                things.append(
                    Thing(thing.name.strip(), (box[0], box[1], box[2], box[3]), thing.ignored)
                )
            else:
                notes.append(
                    f"{photo.path}: the {thing.name} at {thing.box} is empty or outside the "
                    "picture; the box was skipped"
                )
        sound.append(Photo(photo.path, size, tuple(things)))
    if not any(photo.things for photo in sound):
        cause = f" ({notes[0]})" if notes else ""
        raise JnnError(
            f"{source} has no usable box{cause}", "check it, or give the photos with --images"
        )
    return Annotated(sound, notes)


def merged(photos: Iterable[Photo]) -> list[Photo]:
    """One for each file, with the boxes of all its records. A box that is repeated counts once."""
    found: dict[Path, Photo] = {}
    for photo in photos:
        first = found.get(key := photo.path.resolve())
        known = {_rounded(thing) for thing in first.things} if first else set()
        more = tuple(thing for thing in photo.things if _rounded(thing) not in known)
        found[key] = replace(first, things=first.things + more) if first else photo
    return list(found.values())


def _rounded(thing: Thing) -> tuple[object, ...]:
    return thing.name, *map(round, thing.box)
