"""Bodies to pictures and queries. Sizes are read from headers, and refused before any decoding."""

import io
import json
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from jnn_deploy.errors import JnnError
from jnn_deploy.query import SUFFIX, Query
from jnn_deploy.serve.guard import Limits, Refusal

# Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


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
        KeyError,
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
