"""A choice of a document's pages, written as in a print dialog: 1,3-5,9-."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from jnn_deploy.errors import JnnError

_RANGE = re.compile(r"([0-9]{1,9})(-([0-9]{1,9})?)?")


@dataclass(frozen=True)
class PageRanges:
    """Such a text, or numbers. Pages count from 1."""

    def checked(self, value: object, name: str) -> str:
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        text = ",".join(map(str, value)) if is_list else str(value)  # type: ignore[call-overload]
        text = re.sub(r"\s*[-\u2013]\s*", "-", text)  # a word processor puts in an en dash
        parts = text.replace(",", " ").split()
        if not parts or not all(map(_is_range, parts)):
            raise JnnError(
                f"{name} must be like 1,3-5, not {value!r}",
                "count from 1, and give the lower page first",
            )
        return ",".join(parts)


def page_indices(ranges: str | None, count: int, source: str) -> list[int]:
    """From 0, in order, and each once. With no `ranges`, all of the source's `count` pages."""
    indices: set[int] = set()
    for part in (ranges or "1-").split(","):
        first, last = _ends(part)
        highest = last or first
        if ranges and highest > count:
            raise JnnError(f"{source} has no page {highest}", f"give pages from 1 to {count}")
        indices.update(range(first - 1, last or count))
    return sorted(indices)


def _is_range(text: str) -> bool:
    if not _RANGE.fullmatch(text):
        return False
    first, last = _ends(text)
    return first >= 1 and (last is None or first <= last)


def _ends(text: str) -> tuple[int, int | None]:
    """The last is None if it goes on to the document's end."""
    first, dash, last = text.partition("-")
    if not dash:
        return int(first), int(first)
    return int(first), int(last) if last else None
