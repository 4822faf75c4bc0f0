"""Every picture enters here: a path, a PIL image or an array becomes upright 8-bit pixels."""

import io
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from jnn_deploy._support.files import PathLike, existing_file
from jnn_deploy._support.warning_log import Warn, log_warning
from jnn_deploy.errors import JnnError, first_line, require
from jnn_deploy.imaging.colour import used_bits

Pixels = NDArray[np.uint8]
ImageLike = PathLike | bytes | Image.Image | Pixels
Color = Literal["bgr", "rgb"]

MAX_PIXELS = 150_000_000
# What Pillow's decoders raise for a malformed file.
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, LookupError, TypeError, struct.error)
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")
_ANIMATION_FORMATS = ("AVIF", "GIF", "PNG", "WEBP")  # the frames of any other are pages
IMAGE_SUFFIXES = frozenset(
    ".apng .avif .bmp .gif .heic .heif .jfif .jpe .jpeg .jpg .pgm .png .ppm .tif .tiff "
    ".webp".split()
)


def to_pixels(image: ImageLike, color: Color = "bgr", warn: Warn = log_warning) -> Pixels:
    """[H, W, 3] in the order `color`, which is also how an array is read. Arrays are not copied."""
    check_color(color)
    if isinstance(image, np.ndarray):
        return _from_array(image)
    picture = flatten(_to_image(image, warn))
    packed = picture.tobytes("raw", color.upper())
    return np.frombuffer(packed, np.uint8).reshape(picture.height, picture.width, 3)


def to_picture(image: ImageLike, color: Color = "bgr", warn: Warn = log_warning) -> Image.Image:
    """An RGB picture that owns its memory, with any transparency filled in."""
    return flatten(to_artwork(image, color, warn))


def to_artwork(image: ImageLike, color: Color = "bgr", warn: Warn = log_warning) -> Image.Image:
    """As `to_picture`, but RGBA if any of it is transparent."""
    if isinstance(image, np.ndarray):
        pixels = to_pixels(image, color)
        height, width, _ = pixels.shape
        content = np.ascontiguousarray(pixels).data
        # Pillow swaps the channels several times as fast as NumPy.
        picture = Image.frombytes("RGB", (width, height), content, "raw", color.upper())  # type: ignore[arg-type]
        if image.ndim == 3 and image.shape[2] == 4 and image[..., 3].any():
            picture.putalpha(Image.fromarray(image[..., 3]))
    else:
        picture = _to_image(image, warn)
    opaque = picture.mode == "RGBA" and picture.getchannel("A").getextrema()[0] == 255
    return picture.convert("RGB") if opaque else picture


def _to_image(image: ImageLike, warn: Warn) -> Image.Image:
    if image is None:
        raise JnnError("the image is None: cv2.imread gives that for a file that it cannot read")
    if isinstance(image, (str, os.PathLike)):
        return read_image(image, warn)
    if isinstance(image, (bytes, bytearray, memoryview)):
        return decode_image(io.BytesIO(image), "the picture given as bytes", warn)
    if isinstance(image, Image.Image):
        return _upright(image, warn)
    raise JnnError(
        "an image is a path, a file's bytes, a PIL image or a uint8 array, "
        f"not {type(image).__name__}"
    )


def read_image(path: PathLike, warn: Warn = log_warning) -> Image.Image:
    """The file as a viewer shows it: RGB, or RGBA if it has transparency."""
    file = _image_file(path)
    return decode_image(file, str(file), warn)


def read_pages(path: PathLike, warn: Warn = log_warning) -> Iterator[tuple[Image.Image, float]]:
    """Every frame of an animation or page of a TIFF, with the milliseconds that it states."""
    file = _image_file(path)
    with _opened(file, str(file)) as image:
        bits = _bits_of_all_pages(image, str(file), warn)
        for page in _each_page(image):
            picture = _upright(page, warn, bits)  # WebP tells its duration only once it is decoded
            yield picture, page.info.get("duration", 0)


def count_pages(path: PathLike) -> int:
    file = _image_file(path)
    with _opened(file, str(file)) as image:
        return _pages(image)


def _each_page(image: Image.Image) -> Iterator[Image.Image]:
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return iter([image])
    # An animated PNG may begin with a picture for viewers that cannot play it.
    first = 1 if image.info.get("default_image") else 0
    return islice(ImageSequence.Iterator(image), first, None)


def _bits_of_all_pages(image: Image.Image, name: str, warn: Warn) -> int | None:
    """For a stack of 16-bit pages, of which a dark one must stay dark."""
    if not image.mode.startswith("I") or _pages(image) == 1:
        return None
    top = max(int(np.asarray(page).max()) for page in _each_page(image))
    image.seek(0)
    return used_bits(top, name, warn)


def _pages(image: Image.Image) -> int:
    """A phone's JPEG may carry a depth map or a preview, which no viewer shows."""
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def upright_size(path: PathLike) -> tuple[int, int]:
    """As `read_image` would give it. A JPEG is decoded at an eighth of its size, to check it."""
    file = _image_file(path)
    with _opened(file, str(file)) as image:
        width, height = image.size
        turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        image.draft(None, (1, 1))
        image.load()
        return (height, width) if turned and image.format != "TIFF" else (width, height)


def _image_file(path: PathLike) -> Path:
    file = existing_file(path, "an image")
    with file.open("rb") as stream:
        brand = stream.read(12)[4:]
    if brand in _HEIC_BRANDS:  # phones also hand these over under the name .jpg
        heif = require("pillow_heif", "heic", f"Reading the HEIC picture {file}")
        heif.register_heif_opener()
    return file


def decode_image(content: Path | IO[bytes], file: str, warn: Warn = log_warning) -> Image.Image:
    """As `read_image`, for a member of an archive too. `file` is its name in errors."""
    with _opened(content, file) as image:
        if _pages(image) > 1:
            warn(f"{file} has {_pages(image)} frames, and only the first is used")
        return _upright(image, warn)


@contextmanager
def _opened(content: Path | IO[bytes], file: str) -> Iterator[Image.Image]:
    try:
        with Image.open(content) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except UnidentifiedImageError as error:
        raise JnnError(f"{file} is not an image", "give a PNG, JPEG, WebP, TIFF or BMP") from error
    except Image.DecompressionBombError as error:
        raise JnnError(f"{file} has over {MAX_PIXELS:,} pixels", "scale it down") from error
    except _DAMAGE as error:
        raise JnnError(f"{file} is damaged ({first_line(error)})", "copy it again") from error


def is_image(path: Path) -> bool:
    """By name, or by content for a file whose name says nothing."""
    if path.suffix:
        return path.suffix.lower() in IMAGE_SUFFIXES
    try:
        with Image.open(path):
            return True
    except (*_DAMAGE, Image.DecompressionBombError):
        return False


def is_animation(path: Path) -> bool:
    """False too for a file that cannot be read."""
    if not (os.path.isfile(path) and is_image(path)):
        return False
    try:
        with Image.open(path) as image:
            return image.format in _ANIMATION_FORMATS and getattr(image, "is_animated", False)
    except (*_DAMAGE, Image.DecompressionBombError):
        return False


def list_images(folder: Path, recursive: bool = False) -> list[Path]:
    """The folder's pictures by name, without hidden files and sidecars."""
    return sorted(
        path
        for path in folder.glob("**/*" if recursive else "*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
        and is_image(path)
    )


def readable_pictures(paths: Sequence[Path]) -> Iterator[Image.Image]:
    """One that cannot be read is left out with a warning, unless none can."""
    errors = []
    for path in paths:
        try:
            yield to_picture(path)
        except JnnError as error:
            errors.append(error)
            if len(errors) == len(paths):
                raise
            log_warning(f"{error.cause}, and is left out")


def flatten(picture: Image.Image) -> Image.Image:
    """Put a transparent picture on white, or on black if it is so light that it would vanish."""
    if picture.mode != "RGBA":
        return picture
    alpha = np.asarray(picture.getchannel("A"), np.float32)
    light = np.asarray(picture.convert("L")) > 215
    shade = "black" if (alpha * light).sum() > 0.6 * alpha.sum() else "white"
    return Image.alpha_composite(Image.new("RGBA", picture.size, shade), picture).convert("RGB")


def _upright(image: Image.Image, warn: Warn, bits: int | None = None) -> Image.Image:
    """`bits` is how many of 16 its values use, if other pages have settled that."""
    check_size(*image.size)
    picture = ImageOps.exif_transpose(image)
    if picture.mode.startswith("I"):  # Pillow's own conversion clips 16 bits at 255
        values = np.asarray(picture).clip(0, 65535)
        name = getattr(image, "filename", "") or "the picture"
        bits = bits or used_bits(int(values.max()), name, warn)
        picture = Image.fromarray((values >> (bits - 8)).astype(np.uint8))
    if picture.mode == "F" and np.nanmax(np.asarray(picture)) <= 1:  # Pillow expects 0..255
        picture = picture.point(lambda value: value * 255 + 0.5)
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB")


def _from_array(array: Pixels) -> Pixels:
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if array.dtype != np.uint8 or not shaped:
        raise JnnError(
            "expected a uint8 array of shape (height, width, 3), "
            f"got {array.dtype} of shape {array.shape}"
        )
    check_size(array.shape[1], array.shape[0])
    if array.ndim == 2 or array.shape[2] == 1:
        return np.repeat(array.reshape(*array.shape[:2], 1), 3, axis=2)
    return array[..., :3]


def check_color(color: Color) -> Color:
    if color not in ("bgr", "rgb"):
        raise JnnError(f"color must be 'bgr' or 'rgb', not {color!r}")
    return color


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise JnnError(f"an image must have 1 to {MAX_PIXELS:,} pixels, not {width}x{height}")
