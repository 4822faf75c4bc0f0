"""Bodies to pictures and queries. Sizes are read from headers, and refused before any decoding."""

import io
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from starlette.requests import Request

from jnn_deploy.errors import JnnError
from jnn_deploy.query import SUFFIX, Query
from jnn_deploy.serve.guard import Limits, Refusal

# Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_MOST_FILES = 1024  # in one form
_JPEG_QUALITY = 92
_ZIP_SIGNATURE = b"PK\3\4"
_LIST_INDEX = re.compile(r"\[\d*\]$")  # many libraries name a list's items picture[] or picture[0]
_ARCHIVE_FAULTS = (
    zipfile.BadZipFile,
    zlib.error,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    EOFError,
    OSError,
    RuntimeError,
)


class Form(NamedTuple):
    pictures: list[bytes]
    unlike: list[bytes]
    fields: dict[str, str | list[str]]  # only `words` is a list


async def read_form(request: Request) -> Form:
    """A body that is no form is one picture. In a form, each file is one unless it is `unlike`."""
    body = await request.body()
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return Form(pictures=[body], unlike=[], fields={})
    form = Form(pictures=[], unlike=[], fields={})
    try:
        async with request.form(max_files=_MOST_FILES) as parts:
            for field, value in parts.multi_items():
                if isinstance(value, str):
                    _add_text(form, field, value)
                else:
                    _add_file(form, field, await value.read())
    except ValueError as error:
        raise JnnError("the form is damaged", "send it again") from error
    return form


def _add_text(form: Form, field: str, text: str) -> None:
    name = _LIST_INDEX.sub("", field)
    if name in ("picture", "unlike", "file"):
        raise JnnError(
            f"the form's part {field!r} has no plain filename, so it is taken for text",
            'give it filename="a.png"',
        )
    if name == "words":
        form.fields[name] = [*form.fields.get(name, []), text]
    else:
        form.fields[name] = text


def _add_file(form: Form, field: str, content: bytes) -> None:
    name = _LIST_INDEX.sub("", field)
    if name == "unlike":
        form.unlike.append(content)
    elif "unlike" in name.lower():  # taking it for an example would do the opposite of its name
        raise JnnError(f"the form has a field {name!r}", "name it unlike, or picture")
    else:
        form.pictures.append(content)


async def read_picture(request: Request) -> bytes:
    form = await read_form(request)
    if len(form.pictures) != 1 or form.unlike or form.fields:
        raise JnnError(
            "the form must hold one picture and nothing else", "give options in the address"
        )
    return form.pictures[0]


def encoded(
    picture: Image.Image,
    format: str = "JPEG",
    longest_side: int | None = None,
    quality: int = _JPEG_QUALITY,
) -> bytes:
    if longest_side:
        picture = picture.copy()
        picture.thumbnail((longest_side, longest_side))
    content = io.BytesIO()
    picture.save(content, format, quality=quality)
    return content.getvalue()


def check_pictures(contents: Sequence[bytes], limits: Limits) -> None:
    """Refuse what is no picture, and pictures that have too many pixels between them."""
    pixels = 0
    for content in contents:
        try:
            with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
                pixels += image.width * image.height
        except Image.DecompressionBombError:
            pixels += limits.pixels + 1
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise JnnError(
                "that is not a picture", "send a JPEG, PNG, WebP, BMP, GIF or TIFF"
            ) from error
        if pixels > limits.pixels:
            raise Refusal(413, f"that is over {limits.pixels:,} pixels", "scale it down")


def is_saved_query(content: bytes) -> bool:
    return content.startswith(_ZIP_SIGNATURE)


def load_query(content: bytes, limits: Limits) -> Query:
    try:
        _check_archive(content, limits)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"query{SUFFIX}")
            path.write_bytes(content)
            try:
                return Query.load(path)
            except JnnError as error:
                raise JnnError(error.cause.replace(str(path), "the body"), error.fix) from error
    except _ARCHIVE_FAULTS as error:
        raise JnnError("the body is damaged or is not a saved query", "save it again") from error


def _check_archive(content: bytes, limits: Limits) -> None:
    """A saved query's pictures have the same limits as those that are sent loose."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > 2 * limits.body_bytes:
            raise Refusal(
                413, "the saved query unpacks to too much", "use fewer or smaller pictures"
            )
        index = json.loads(archive.read("index.json"))
        listed = [name for key in ("pictures", "masks", "unlike") for name in index.get(key, ())]
        listed += [entry[0] for entry in index.get("surroundings", ()) if entry]
        members = [name for name in listed if name is not None]
        if len(members) != len(set(members)):
            raise ValueError("a picture is listed twice, and so would pass the limit on size")
        check_pictures([archive.read(name) for name in members if name], limits)


def query_bytes(query: Query, surroundings: bool) -> bytes:
    """As a saved query."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"query{SUFFIX}")
        query.save(path, surroundings=surroundings)
        return path.read_bytes()
