"""Bodies to pictures and queries. Sizes are read from headers, and refused before any decoding."""

import io
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from starlette.requests import Request

from jnn_deploy.errors import JnnError
from jnn_deploy.query import SUFFIX, Query
from jnn_deploy.serve.guard import Limits, Refusal

# Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


class Form(NamedTuple):
    pictures: list[bytes]
    unlike: list[bytes]
    fields: dict[str, Any]


async def read_form(request: Request) -> Form:
    """A body that is no form is one picture. In a form, each file is one unless it is `unlike`."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return Form([await request.body()], [], {})
    await request.body()
    found = Form([], [], {})
    try:
        async with request.form(max_files=1024) as form:
            for field, value in form.multi_items():
                name = re.sub(r"\[\d*\]$", "", field)  # as many libraries name a list's items
                if not isinstance(value, str):
                    _files_of(found, name).append(await value.read())
                elif name in ("picture", "unlike", "file"):
                    raise JnnError(
                        f"the form's part {field!r} has no plain filename, so it is taken for text",
                        'give it filename="a.png"',
                    )
                else:
                    words = [*found.fields.get(name, ()), value]
                    found.fields[name] = words if name == "words" else value
    except ValueError as error:
        raise JnnError("the form is damaged", "send it again") from error
    return found


def _files_of(form: Form, name: str) -> list[bytes]:
    if name != "unlike" and "unlike" in name.lower():
        raise JnnError(f"the form has a field {name!r}", "name it unlike, or picture")
    return form.unlike if name == "unlike" else form.pictures


async def read_picture(request: Request) -> bytes:
    form = await read_form(request)
    if len(form.pictures) != 1 or form.unlike or form.fields:
        raise JnnError(
            "the form must hold one picture and nothing else", "give options in the address"
        )
    return form.pictures[0]


def encoded(picture: Image.Image, kind: str = "JPEG", side: int | None = None) -> bytes:
    if side:
        (picture := picture.copy()).thumbnail((side, side))
    picture.save(content := io.BytesIO(), kind, quality=92)
    return content.getvalue()


def check_pictures(contents: Sequence[bytes], limits: Limits) -> None:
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
    return content.startswith(b"PK\3\4")


def load_query(content: bytes, limits: Limits) -> Query:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > 2 * limits.body_bytes:
                raise Refusal(
                    413, "the saved query unpacks to too much", "use fewer or smaller pictures"
                )
            index = json.loads(archive.read("index.json"))
            listed = [
                name for key in ("pictures", "masks", "unlike") for name in index.get(key, ())
            ]
            listed += [each[0] for each in index.get("surroundings", ()) if each]
            if len(listed) != len(set(listed) - {None}) + listed.count(None):
                raise ValueError
            check_pictures([archive.read(name) for name in listed if name], limits)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, f"query{SUFFIX}")).write_bytes(content)
            try:
                return Query.load(path)
            except JnnError as error:
                raise JnnError(error.cause.replace(str(path), "the body"), error.fix) from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        EOFError,
        OSError,
        RuntimeError,
    ) as error:
        raise JnnError("the body is damaged or is not a saved query", "save it again") from error


def query_bytes(query: Query) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        query.save(path := Path(folder, f"query{SUFFIX}"))
        return path.read_bytes()
