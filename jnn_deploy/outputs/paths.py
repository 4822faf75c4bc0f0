"""Output paths that depend on the source and the date, and files that keep what was there."""

import logging
import os
import re
import time
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path

from jnn_deploy._support import files
from jnn_deploy._support.files import PathLike
from jnn_deploy._support.names import canonical, on_disk

log = logging.getLogger("jnn_deploy")
_DATE_FIELD = re.compile("%[YmdHMS]")
_SYNC_SECONDS = 1.0  # between flushes to disk during a long write
_LONGEST_NAME = 80  # characters
_LONGEST_NAME_BYTES = 160


class PathTemplate:
    """A path with `{source}`, and `%Y %m %d %H %M %S` for the date and time in UTC."""

    def __init__(self, text: PathLike, sources: Iterable[str] = ()) -> None:
        self.text = os.fspath(text)
        self.by_source = "{source}" in self.text
        self.dated = bool(_DATE_FIELD.search(self.text))
        self._labels: dict[str, str] = {}  # by source
        self._uses: dict[str, int] = {}  # how many sources wanted each label, in lower case
        self._started = datetime.now(timezone.utc)
        if self.by_source:
            for source in sources:  # so that labels go by this order, and not by who comes first
                self._label(source)

    def path(self, source: str, when: datetime | None = None) -> Path:
        moment = when or self._started
        text = _DATE_FIELD.sub(lambda field: moment.strftime(field[0]), self.text)
        if self.by_source:
            text = text.replace("{source}", self._label(source))
        return Path(text)

    def has_label(self, text: str) -> bool:
        """Whether that is what `{source}` stands for, for one of the sources."""
        return text.lower() in self._uses

    def _label(self, source: str) -> str:
        """Safe as a file's name, and no other source's, even where case is ignored."""
        if source not in self._labels:
            wanted = safe_name(_short_name(source))
            label = wanted
            while label.lower() in self._uses:
                self._uses[wanted.lower()] += 1
                label = f"{wanted}-{self._uses[wanted.lower()]}"
            self._uses[label.lower()] = 1
            self._labels[source] = label
        return self._labels[source]


def _short_name(source: str) -> str:
    """An address without its scheme, or a file's name without its folder and suffix."""
    after_scheme = source.partition("://")[2]
    if after_scheme:
        return after_scheme
    if os.path.isfile(on_disk(Path(source))) or "/" in source:
        return Path(source).stem
    return source


def safe_name(text: str) -> str:
    """As a part of a file's name, on any system."""
    name = re.sub(r"[^\w.-]+", "_", canonical(text)).strip("._")[:_LONGEST_NAME]
    return name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore") or "source"


def unused(path: Path) -> Path:
    """`path`, or else the first free one of path-1, path-2 and so on."""
    candidate = path
    number = 0
    while candidate.exists():
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


def partial_name(path: Path) -> Path:
    return path.with_name(f"{path.stem}.partial{path.suffix}")


class Destination:
    """Where a long write goes: to NAME.partial.EXT until it is whole, unless it is `in_place`."""

    def __init__(self, path: Path, in_place: bool = False) -> None:
        self.path = path
        self._synced = time.monotonic()
        path.parent.mkdir(parents=True, exist_ok=True)
        if in_place or files.is_pipe(path) or path.parent == Path("/dev"):
            self.target = path
        else:
            self.target = partial_name(path)
            self.target.unlink(missing_ok=True)

    def sync_now_and_then(self) -> None:
        if time.monotonic() - self._synced > _SYNC_SECONDS and self.target.is_file():
            files.flush_to_disk(self.target)
            self._synced = time.monotonic()

    def finish(self, keep: bool, replace: bool = True) -> None:
        """Without `keep`, or without `replace` if the name is taken, it stays partial."""
        if self.target == self.path or not self.target.exists():
            return
        if keep and (replace or not self.path.exists()):
            files.flush_to_disk(self.target)
            self.target.replace(self.path)
        else:
            log.warning("What was done so far is in %s", self.target)

    def discard(self) -> None:
        """Remove the partial file, when it is of no use as it stands."""
        if self.target != self.path:
            self.target.unlink(missing_ok=True)
