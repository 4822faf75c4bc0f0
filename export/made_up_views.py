"""Made-up views of particular objects, which the head of `identity` is fitted on.

An object is a made-up pack, or is cut out of a labelled photo. Its look-alikes are the pack's other
flavours, or the same cut-out in other colours.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from export import goods
from export.studio import LEFT_OUT, Rng, Studio
from jnn_deploy.datasets.pairs import pick
from jnn_deploy.datasets.synthetic import rendering
from jnn_deploy.imaging.images import to_picture

_SCENE = 320  # pixels on a side
_LEAST_SIDE = 56  # of an object in a labelled photo
_BILINEAR = Image.Resampling.BILINEAR


class Shape(NamedTuple):
    cut_out: Image.Image  # RGBA
    is_carton: bool = False  # then `cut_out` is the front of a box
    in_photo: Image.Image | None = None  # as it was photographed, if it was


class View(NamedTuple):
    picture: Image.Image
    mask: Image.Image  # where the object is


class LabelledObject(NamedTuple):
    """In a labelled photo."""

    name: str  # of its class
    photo: Path
    shape: Shape

    @property
    def crop(self) -> Image.Image:
        assert self.shape.in_photo
        return self.shape.in_photo


def packs(studio: Studio, photos: Sequence[Image.Image], seed: int) -> list[Shape]:
    """Three flavours of one brand."""
    flavours = []
    for flavour in range(3):
        studio.rng = np.random.default_rng([seed, 0])
        front = goods.pack(studio, np.random.default_rng([seed, 1, flavour]), list(photos))
        flavours.append(Shape(front, is_carton=seed % 4 != 0))
    return flavours


def labelled_objects(labels: Path) -> Iterator[LabelledObject]:
    """The larger ones of a COCO file that has images/ beside it."""
    content = json.loads(labels.read_text(encoding="utf-8"))
    files = {image["id"]: image["file_name"] for image in content["images"]}
    classes = {each["id"]: each["name"] for each in content["categories"]}
    for label in content["annotations"]:
        left, top, width, height = label["bbox"]
        is_solid = label["area"] > 0.3 * width * height
        name = classes[label["category_id"]]
        if label["iscrowd"] or LEFT_OUT.search(name):
            continue
        if min(width, height) < _LEAST_SIDE or not is_solid:
            continue
        path = labels.parent / "images" / files[label["image_id"]]
        photo = to_picture(path)
        outline = Image.new("L", photo.size)
        for polygon in label["segmentation"]:
            ImageDraw.Draw(outline).polygon(polygon, 255)
        box = (left, top, left + width, top + height)
        cut_out = Image.merge("RGBA", [*photo.split(), outline]).crop(box)
        yield LabelledObject(name, path, Shape(cut_out, in_photo=photo.crop(box)))


def recoloured(rng: Rng, shape: Shape) -> Shape:
    """The same object in another colour, or far darker or lighter."""
    pixels = np.array(shape.cut_out, np.float32)
    levels = pixels[..., :3] / 255
    mean = levels[pixels[..., 3] > 128].mean(0).clip(0.05, 0.95)
    wanted = mean
    while np.abs(wanted - mean).max() < 0.3:
        wanted = (rng.uniform(0.1, 0.8) + rng.normal(0, 0.15, 3)).clip(0.05, 0.9)
    pixels[..., :3] = 255 * levels ** (np.log(wanted) / np.log(mean))
    return Shape(Image.fromarray(pixels.astype(np.uint8)))


def example(rng: Rng, shape: Shape, photos: Sequence[Image.Image]) -> View:
    """As a user gives it: a catalogue picture, or a crop of a photo."""
    if shape.in_photo and rng.random() < 0.75:
        return View(shape.in_photo, shape.cut_out.getchannel("A"))
    if rng.random() < 0.3:
        return view(rng, shape, photos, clutter=[], is_crop=True)
    shown = shape.cut_out
    if shape.is_carton:
        shown = _carton(rng, shown, yaw=rng.normal(0, 0.25), pitch=rng.uniform(0, 0.25))
    ground = "white" if rng.random() < 0.8 else "black"
    picture = Image.alpha_composite(Image.new("RGBA", shown.size, ground), shown)
    return View(picture.convert("RGB"), shown.getchannel("A"))


def clutter(rng: Rng, others: Sequence[Shape]) -> list[Shape]:
    """A few copies each of a few other objects."""
    chosen = [pick(rng, others) for _ in range(3)]
    return [shape for shape in chosen for _ in range(rng.integers(4))]


def view(
    rng: Rng, shape: Shape, photos: Sequence[Image.Image], clutter: Sequence[Shape], is_crop: bool
) -> View:
    """In other light and among other objects: the whole photo, or a detector's crop of it."""
    scene = pick(rng, photos).resize((_SCENE, _SCENE), _BILINEAR)
    for other in clutter:
        shown = rendering.render(
            rng, other.cut_out, rendering.WHOLE, rng.uniform(50, 150), rng.normal(0, 0.2), 1
        ).image
        x, y = rng.integers(-40, _SCENE - 40, 2).tolist()
        scene.paste(shown, (x, y), shown)

    shown = _seen(rng, shape)
    room = _SCENE - np.array(shown.size)
    x, y = (room / 2 + rng.normal(0, 0.2, 2) * np.abs(room)).astype(int).tolist()
    rendering.draw_shadow(rng, scene, shown, (x, y))
    scene.paste(shown, (x, y), shown)
    mask = Image.new("L", scene.size)
    mask.paste(shown.getchannel("A"), (x, y))
    box = np.array(mask.getbbox(), float)
    if rng.random() < 0.35:
        rendering.occlude(rng, scene, box, pick(rng, photos))
    scene = rendering.filmed(rng, scene)
    if not is_crop:
        return View(scene, mask)
    box += rng.normal(0, 0.04, 4) * np.tile(box[2:] - box[:2], 2)
    left, top, right, bottom = box.clip(0, _SCENE).tolist()
    return View(scene.crop((left, top, right, bottom)), mask.crop((left, top, right, bottom)))


def _seen(rng: Rng, shape: Shape) -> Image.Image:
    """From another side, as far as one picture of it allows."""
    shown = shape.cut_out
    if shape.is_carton:
        shown = _carton(rng, shown, yaw=rng.normal(0, 0.5), pitch=rng.normal(0.3, 0.35))
    elif shape.in_photo and rng.random() < 0.6:
        shown = ImageOps.mirror(shown)
    angle = rng.normal(0, 0.28) if rng.random() < 0.9 else rng.uniform(-np.pi, np.pi)
    size = _SCENE * rng.uniform(0.4, 0.95)
    return rendering.render(rng, shown, rendering.WHOLE, size, angle, variety=0.8).image


def _carton(rng: Rng, front: Image.Image, yaw: float, pitch: float) -> Image.Image:
    """A box with this front. Its other faces show strips of it."""
    width, height = front.size
    depth = min(width, height) * rng.uniform(0.4, 1)
    solid = Image.alpha_composite(front.resize((1, 1)).resize(front.size), front).convert("RGB")
    side = ImageOps.flip(solid.crop((0, 0, width // 3, height)))
    lid = solid.crop((0, 0, width, height // 8))
    across, down, back = np.diag([width, height, depth])
    faces = [  # each with its top left corner, and its two edges from there
        (solid, 0 * across, across, down),
        (side, across, back, down),
        (side, back, -back, down),
        (lid, back, across, -back),
        (lid, down, across, back),
    ]
    yaw, pitch = np.clip([yaw, pitch], -1.1, 1.1)
    to_screen = np.array([[np.cos(yaw), 0, np.sin(yaw)], [0, np.cos(pitch), 0]])
    to_screen[1] += np.sin(pitch) * np.array([np.sin(yaw), 0, -np.cos(yaw)])
    side_length = int(1.8 * max(width, height, depth))
    canvas = Image.new("RGBA", (side_length, side_length))
    centre = (across + down + back) / 2
    for face, corner, right, below in faces:
        edges = to_screen @ np.column_stack([right / face.width, below / face.height])
        if np.linalg.det(edges) > 0.01:  # it faces the camera
            origin = to_screen @ (corner - centre) + side_length / 2
            shaded = ImageEnhance.Brightness(face).enhance(1 if face is solid else 0.8)
            canvas.alpha_composite(_placed(shaded, edges, origin, canvas.size))
    return canvas.crop(canvas.getbbox())


def _placed(
    face: Image.Image,
    edges: NDArray[np.float64],
    origin: NDArray[np.float64],
    size: tuple[int, int],
) -> Image.Image:
    inverse = np.linalg.inv(edges)
    affine = np.column_stack([inverse, -inverse @ origin]).ravel().tolist()
    return face.convert("RGBA").transform(size, Image.Transform.AFFINE, affine, _BILINEAR)
