"""An example picture as the finder's networks see it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_LUMA = np.array([0.3, 0.59, 0.11], np.float32)
_LARGEST = 256
_LARGEST_ICON = 96


@dataclass(frozen=True)
class Example:
    pixels: Image.Image  # RGB
    mask: Image.Image  # 255 on the thing
    ground: tuple[int, ...]  # the colour that stands for all around it
    size: tuple[int, int]  # of the picture that was given

    @classmethod
    def of(cls, picture: Image.Image) -> "Example":
        """What is transparent gets a grey against which the outline shows, and no weight."""
        size = picture.size
        picture = picture.reduce((max(1, size[0] // _LARGEST), max(1, size[1] // _LARGEST)))
        if picture.mode != "RGBA":
            picture = picture.convert("RGB")
            pixels = np.asarray(picture)
            border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
            ground = tuple(int(level) for level in np.median(border, 0))
            return cls(picture, Image.new("L", picture.size, 255), ground, size)
        pixels = np.asarray(picture, np.float32)
        ink = (pixels[..., :3] @ _LUMA * pixels[..., 3]).sum() / (pixels[..., 3].sum() + 1)
        ground = (235,) * 3 if ink < 170 else (50,) * 3
        flat = Image.new("RGB", picture.size, ground)
        flat.paste(picture, mask=picture)
        return cls(flat, picture.getchannel("A"), ground, size)

    @property
    def shape(self) -> NDArray[np.float32]:
        """Its width and height, the longer being 1."""
        return np.divide(self.size, max(self.size), dtype=np.float32)

    @property
    def fill(self) -> NDArray[np.float32]:
        """How much of a window it spans. A window is stretched half way to the example's shape.

        So a wide word mark keeps some height in the crop, and some margin to be found in.
        """
        return np.sqrt(self.shape)

    def view(self, side: int, extent: NDArray[np.float32], angle: float = 0.0) -> NDArray[np.uint8]:
        """[side, side, 4] with the mask: `extent` pixels wide and high, centred, then turned."""
        width, height = (max(1, round(float(length))) for length in extent)
        cos, sin = math.cos(angle), math.sin(angle)
        linear = np.array([[cos, -sin], [sin, cos]]) * (np.array([width, height]) / extent)[:, None]
        origin = np.array([width, height]) / 2 - linear.sum(1) * side / 2
        matrix = np.column_stack([linear, origin]).ravel().tolist()
        layers = [
            layer.resize((width, height), Image.Resampling.BILINEAR).transform(
                (side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, 1, fill
            )
            for layer, fill in ((self.pixels, self.ground), (self.mask, 0))
        ]
        return np.dstack([np.asarray(layer) for layer in layers])


def without_margins(picture: Image.Image) -> Image.Image:
    """Artwork or a catalogue picture that is mostly empty, cut down to what it shows.

    Narrow margins stay, and so do an icon's or a button's: they are part of the expected box.
    """
    if max(picture.size) < _LARGEST_ICON or min(picture.size) < _LARGEST_ICON / 2:
        return picture
    if picture.mode == "RGBA":
        shown = picture.getchannel("A").point(lambda alpha: 255 * (alpha > 16))
    else:
        shown = picture.point(lambda level: 255 * (level < 238))
    left, top, right, bottom = shown.getbbox() or (0, 0, *picture.size)
    mostly_empty = 2 * (right - left) * (bottom - top) < picture.width * picture.height
    return picture.crop((left, top, right, bottom)) if mostly_empty else picture
