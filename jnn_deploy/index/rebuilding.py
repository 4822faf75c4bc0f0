"""A rebuild goes into a second catalogue, so the first is of use until that one is whole."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from jnn_deploy.errors import JnnError
from jnn_deploy.index import scanning
from jnn_deploy.index.catalogue import Catalogue, Header, Sources

_FILE_NAME = "rebuilding.db"


def prepared(
    old: Catalogue, fresh: Header, given: Mapping[str, Any], new_sources: Sequence[str]
) -> Catalogue:
    """With the old one's sources and options, where those can be read and none are `given`.

    If the same rebuild was cut short, it has what that one stored.
    """
    sources: Sources = {}
    absent: set[str] = set()
    with suppress(JnnError):  # it may be damaged, or of a newer format
        sources = old.sources()
        if header := old.header():
            fresh = msgspec.structs.replace(fresh, options=replace(header.options, **given))
            absent = scanning.absent_drives(old.files(), old.folder)
    if not (sources or new_sources):
        raise JnnError(f"the sources of {old.folder} are not known", "give them too")
    for source in (*sources, *new_sources):
        if not (os.path.isfile(source) or scanning.is_reachable(source)):
            absent.add(source)
    if absent:
        raise JnnError(
            f"{min(absent)} is missing or empty, and a rebuild would lose its files",
            "mount its drive, or first remove it with jnn-index --forget",
        )
    new = Catalogue(old.folder, _FILE_NAME)
    if not _was_begun_with(new, fresh):
        new.create(fresh)
    new.add_sources(sources)
    return new


def _was_begun_with(catalogue: Catalogue, wanted: Header) -> bool:
    try:
        header = catalogue.header()
    except JnnError:
        return False
    return header is not None and (header.model, header.options) == (wanted.model, wanted.options)
