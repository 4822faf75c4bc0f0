"""Training pairs from labelled boxes: a query cut from one photo, and another photo to search."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from jnn_deploy.datasets import augment
from jnn_deploy.datasets.boxes import Annotated, Photo, Thing
from jnn_deploy.datasets.pairs import Framing, Pairs, Rng, Scene, held_out, holds_query, pick
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import to_picture


class AnnotatedPairs:
    """Queries come from `data`. So do the photos to search, unless `targets` are given."""

    def __init__(
        self, data: Annotated, positives: float = 0.5, targets: Sequence[Photo] | None = None
    ) -> None:
        self.data, self._positives = data, positives
        self.targets = list(data.photos if targets is None else targets)
        self._examples, self._sightings = data.examples(), Annotated(self.targets).examples()
        self.classes = [
            name
            for name, sightings in self._sightings.items()
            if name in self._examples
            and len({photo.path for photo, _ in (*sightings, *self._examples[name])}) > 1
        ]
        if not self.classes:
            raise JnnError("no class is in two photos, so there is no pair to make", "label more")
        self._labels = {name: label for label, name in enumerate(self.classes)}

    def split(self) -> tuple["AnnotatedPairs", "AnnotatedPairs"]:
        """For training and for validation, which searches photos that training never sees."""
        usable = [p for p in self.targets if any(t.name in self._labels for t in p.things)]
        kept_back = {photo.path for photo in held_out(usable)[1]}
        rest = Annotated([photo for photo in self.targets if photo.path not in kept_back])
        targets = [photo for photo in usable if photo.path in kept_back]
        return AnnotatedPairs(rest, self._positives), AnnotatedPairs(
            self.data, self._positives, targets
        )

    def pairs(self, rng: Rng, count: int, framing: Framing) -> Pairs:
        pairs = Pairs([], [], [])
        for holds in holds_query(rng, count, self._positives):
            name = pick(rng, self.classes)
            source, example = pick(rng, self._examples[name])
            while not (elsewhere := [s for s in self._sightings[name] if s[0].path != source.path]):
                source, example = pick(rng, self._examples[name])
            photo, thing = pick(rng, elsewhere) if holds else (self._lacking(rng, name), None)
            pairs.queries.append(source.crop(example))
            pairs.labels.append(self._labels[name])
            pairs.scenes.append(
                self._scene(rng, photo or source, thing, framing, None if photo else name)
            )
        return pairs

    def _lacking(self, rng: Rng, name: str) -> Photo | None:
        tries = (pick(rng, self.targets) for _ in range(50))
        return next((p for p in tries if all(thing.name != name for thing in p.things)), None)

    def _scene(
        self, rng: Rng, photo: Photo, aim: Thing | None, framing: Framing, hidden: str | None
    ) -> Scene:
        """If every photo shows a class, a pair without it is one with its boxes painted over."""
        picture = to_picture(photo.path)
        for thing in photo.things:
            if thing.name == hidden:
                x1, y1, x2, y2 = thing.box
                picture.paste((114, 114, 114), (int(x1), int(y1), math.ceil(x2), math.ceil(y2)))
        window = _window(rng, photo, aim, framing)
        zoom = np.tile(np.divide(framing.size, window[2:] - window[:2]), 2)
        image = picture.crop(tuple(window)).resize(framing.size, Image.Resampling.BILINEAR)
        things = [
            t for t in photo.things if t.name in self._labels and t.name != hidden and not t.ignored
        ]
        whole = (np.reshape([t.box for t in things], (-1, 4)) - np.tile(window[:2], 2)) * zoom
        boxes = whole.clip(0, np.tile(framing.size, 2))
        areas = [np.prod(x[:, 2:] - x[:, :2], axis=1) for x in (boxes, whole)]
        shown = areas[0] > 0.4 * areas[1]
        if rng.random() < 0.5 and not framing.extents:  # templates are not mirror-blind
            image, boxes[:, [0, 2]] = ImageOps.mirror(image), framing.size[0] - boxes[:, [2, 0]]
        labels = [
            self._labels[thing.name] for thing, seen in zip(things, shown, strict=True) if seen
        ]
        return Scene(augment.photograph(rng, image), boxes[shown].astype(np.float32), labels)


def _window(rng: Rng, photo: Photo, aim: Thing | None, framing: Framing) -> np.ndarray:
    """The part of the photo to show. It holds `aim`, at a size that the framing asks for."""
    whole = np.array(photo.size, float)
    box = np.array(aim.box) if aim else np.tile(whole * rng.uniform(0.3, 0.7, 2), 2)
    if framing.extents and aim:
        size = np.multiply(framing.size, (box[2:] - box[:2]).max() / framing.extent(rng))
        size *= min(1, 3 * whole.max() / size.max())
    else:
        size = np.maximum(whole * rng.uniform(0.7, 1.1, 2), box[2:] - box[:2])
    low = np.maximum(box[2:] - size, np.minimum(0, whole - size))
    high = np.minimum(box[:2], np.maximum(0, whole - size))
    corner = np.floor(low + rng.random(2) * (high - low))
    return np.concatenate([corner, corner + np.ceil(size).clip(1)]).astype(int)
