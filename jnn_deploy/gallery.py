"""Named examples to recognise pictures among. Like a query, a gallery belongs to no model."""

import io
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from jnn_deploy._support.files import PathLike
from jnn_deploy.bundle import archive
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import Color, ImageLike, decode_image, to_picture
from jnn_deploy.methods.base import Cache
from jnn_deploy.query import Query, query_paths

if TYPE_CHECKING:
    from jnn_deploy.recognizer import Recognizer

MAX_EXAMPLES = 200_000
_MOST_KEPT_BYTES = 64 << 10  # an example's cache is worth saving up to this size


class _Entry(msgspec.Struct):
    name: str
    conf: float | None
    pictures: list[str]


class _Index(archive.Header):
    entries: list[_Entry]
    model: str | None = None  # whose vectors these are
    vectors: dict[str, str] = msgspec.field(default_factory=dict)  # a member for each tensor


class Gallery:
    """One entry for each name, in the order in which they came. An entry is a `Query`."""

    def __init__(self, entries: Iterable[Query] = ()) -> None:
        self._entries: dict[str, Query] = {}
        self._examples = 0
        self._snapshot: tuple[Query, ...] | None = None
        self._saved_model: str | None = None
        self._saved: weakref.WeakKeyDictionary[Query, list[Cache]] = weakref.WeakKeyDictionary()
        for entry in entries:
            self.add(entry)

    @classmethod
    def open(cls, path: PathLike) -> "Gallery":
        """A saved gallery, or a folder in which each picture or sub-folder is an entry."""
        if not Path(path).is_dir():
            return cls.load(path)
        paths = query_paths(Path(path))
        _check_count(len(paths))
        return cls(Query.of(each) for each in paths)

    def add(
        self,
        images: ImageLike | Sequence[ImageLike] | Query,
        name: str | None = None,
        *,
        color: Color = "bgr",
    ) -> None:
        """Under a name that is there already, they become further examples of it."""
        entry = Query.of(images, name, color=color)
        _check_count(total := self._examples + len(entry.pictures))
        if before := self._entries.get(entry.name):
            entry = Query(entry.name, before.pictures + entry.pictures, before.conf)
        self._entries[entry.name], self._examples, self._snapshot = entry, total, None

    def remove(self, name: str) -> None:
        self._examples -= len(self[name].pictures)
        del self._entries[name]
        self._snapshot = None

    @property
    def entries(self) -> tuple[Query, ...]:
        """The same tuple until the gallery changes."""
        if self._snapshot is None:
            self._snapshot = tuple(self._entries.values())
        return self._snapshot

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Query]:
        return iter(self.entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Query:
        if name not in self._entries:
            raise JnnError(f"the gallery has no entry named {name!r}", "see its names")
        return self._entries[name]

    def saved_caches(self, entry: Query, model: str | None) -> list[Cache] | None:
        """What the file held for this entry, if it came from this model."""
        return self._saved.get(entry) if model and model == self._saved_model else None

    def save(self, path: PathLike, recognizer: "Recognizer | None" = None) -> None:
        """With a recognizer, its vectors are kept too, so that it need not encode them again."""
        index = _Index(archive.FORMAT, "gallery", [])
        pictures, arrays = dict[str, Any](), {}
        for number, entry in enumerate(self):
            members = {f"{number}/{n}.png": picture for n, picture in enumerate(entry.pictures)}
            conf = None if entry.conf is None else float(entry.conf)
            index.entries.append(_Entry(entry.name, conf, list(members)))
            pictures |= members
        if recognizer and len(self) and recognizer.manifest.cache_bytes <= _MOST_KEPT_BYTES:
            caches = [cache for each in recognizer.caches(self) for cache in each]
            index.model, index.vectors = recognizer.identity, {n: f"{n}.npy" for n in caches[0]}
            for name, member in index.vectors.items():
                np.save(content := io.BytesIO(), np.concatenate([cache[name] for cache in caches]))
                arrays[member] = content.getvalue()
        encoded = ((member, archive.png(picture)) for member, picture in pictures.items())
        archive.save(path, index, (pair for part in (encoded, arrays.items()) for pair in part))

    @classmethod
    def load(cls, path: PathLike) -> "Gallery":
        gallery = cls()
        with archive.opened(path, "gallery", _Index) as (index, saved):
            _check_count(total := sum(len(entry.pictures) for entry in index.entries))
            vectors: dict[str, Any] = {
                name: np.load(io.BytesIO(saved.read(member)))
                for name, member in index.vectors.items()
            }
            if any(np.shape(x)[:1] != (total,) for x in vectors.values()):
                raise ValueError("its vectors and its pictures differ in number")
            for entry in index.entries:
                decoded = [
                    decode_image(io.BytesIO(saved.read(n)), str(path)) for n in entry.pictures
                ]
                query = Query(entry.name, tuple(map(to_picture, decoded)), entry.conf)
                rows = range(gallery._examples, gallery._examples + len(decoded))
                gallery.add(query)
                if vectors:
                    gallery._saved[query] = [
                        {n: x[r : r + 1] for n, x in vectors.items()} for r in rows
                    ]
        gallery._saved_model = index.model
        return gallery


def _check_count(examples: int) -> None:
    if examples > MAX_EXAMPLES:
        raise JnnError(f"a gallery holds at most {MAX_EXAMPLES:,} pictures", "split it in parts")
