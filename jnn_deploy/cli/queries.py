"""What --query accepts: [NAME=]PATH[@SECONDS][#X1,Y1,X2,Y2]."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import list_images
from jnn_deploy.query import Query, check_examples, query_paths

_PLACE = re.compile(r"(.+?)(?:@(\d+\.?\d*))?(?:#([-\d.]+(?:,[-\d.]+){3}))?", re.S)


def split_name(text: str) -> tuple[str | None, str]:
    """NAME=REST, unless the whole is a file or the = belongs to an address."""
    places = [] if os.path.exists(text) else [n for n, c in enumerate(text) if c == "=" and n]
    places = [n for n in places if "://" not in text[:n]]
    at = next((n for n in places if os.path.exists(text[n + 1 :])), places[0] if places else None)
    return (None, text) if at is None else (text[:at], text[at + 1 :])


def read_queries(arguments: Sequence[str]) -> tuple[list[Query], list[Path]]:
    """The queries, and the files that they came from."""
    wanted: list[tuple[Path, str | None, float | None, list[str] | None]] = []
    for argument in arguments:
        name, text = split_name(argument)
        parts = None if os.path.exists(text) else _PLACE.fullmatch(text)
        place, time, box = parts.groups() if parts else (text, None, None)
        path = Path(place)
        paths = query_paths(path) if path.is_dir() and name is None else [path]
        wanted += [
            (each, name, float(time) if time else None, box.split(",") if box else None)
            for each in paths
        ]
    files = [
        file for path, *_ in wanted for file in (list_images(path) if path.is_dir() else [path])
    ]
    check_examples(len(files) or 1)
    queries: dict[str, Query] = {}
    for path, name, seconds, corners in wanted:
        query = Query.of(path, name, box=corners, time=seconds)  # type: ignore[arg-type]
        if queries.setdefault(query.name, query) is not query:
            raise JnnError(
                f"two queries are named {query.name}",
                f"write NAME={path} for one, or put examples of one thing in one folder",
            )
    return list(queries.values()), files
