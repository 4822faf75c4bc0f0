"""Named examples to recognise pictures among. Like a query, a gallery belongs to no model."""

import io
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Protocol

import msgspec
import numpy as np
from PIL import Image

from jnn_deploy._support.files import PathLike
from jnn_deploy._support.names import canonical
from jnn_deploy.bundle import archive
from jnn_deploy.bundle.manifest import Manifest
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.images import Color, ImageLike, decode_image, to_picture
from jnn_deploy.methods.base import Cache
from jnn_deploy.query import OnError, Query, query_paths, read_each

MAX_EXAMPLES = 200_000
_MOST_KEPT_BYTES = 160 << 10  # an example's cache is worth saving up to this size


class Encoder(Protocol):
    """What a gallery needs of a `Recognizer` to save its vectors."""

    @property
    def manifest(self) -> Manifest: ...

    @property
    def identity(self) -> str | None: ...

    def caches(self, gallery: "Gallery") -> list[list[Cache]]: ...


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
        self._examples = 0  # the pictures of all entries
        self._snapshot: tuple[Query, ...] | None = None
        # The caches that a gallery's file held, and the identity of the model that made them.
        self._saved_model: str | None = None
        self._saved: weakref.WeakKeyDictionary[Query, list[Cache]] = weakref.WeakKeyDictionary()
        for entry in entries:
            self.add(entry)

    @classmethod
    def open(cls, path: PathLike, on_error: OnError | None = None) -> "Gallery":
        """A saved gallery, or a folder in which each picture or sub-folder is an entry.

        With `on_error`, a file in it that cannot be read is told of and left out.
        """
        if not Path(path).is_dir():
            return cls.load(path)
        paths = query_paths(Path(path))
        _check_count(len(paths))
        return cls(query for _, query in read_each(paths, on_error=on_error))

    def add(
        self,
        images: ImageLike | Sequence[ImageLike] | Query,
        name: str | None = None,
        *,
        color: Color = "bgr",
    ) -> None:
        """Under a name that is there already, they become further examples of it."""
        entry = Query.of(images, name, color=color)
        examples = self._examples + len(entry.pictures)
        _check_count(examples)
        if entry.name in self._entries:
            earlier = self._entries[entry.name]
            entry = Query(entry.name, earlier.pictures + entry.pictures, earlier.conf)
        self._entries[entry.name] = entry
        self._examples = examples
        self._snapshot = None

    def remove(self, name: str) -> None:
        """Take out that entry, with all its pictures."""
        self._examples -= len(self[name].pictures)
        del self._entries[canonical(name)]
        self._snapshot = None

    @property
    def entries(self) -> tuple[Query, ...]:
        """The same tuple until the gallery changes."""
        if self._snapshot is None:
            self._snapshot = tuple(self._entries.values())
        return self._snapshot

    @property
    def names(self) -> list[str]:
        """In the order of the scores that `Recognizer.score` gives."""
        return list(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Query]:
        return iter(self.entries)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and canonical(name) in self._entries

    def __getitem__(self, name: str) -> Query:
        if name not in self:
            raise JnnError(f"the gallery has no entry named {name!r}", "see its names")
        return self._entries[canonical(name)]

    def saved_caches(self, entry: Query, model: str | None) -> list[Cache] | None:
        """What the file held for this entry, if it came from this model."""
        if not model or model != self._saved_model:
            return None
        return self._saved.get(entry)

    def save(self, path: PathLike, recognizer: Encoder | None = None) -> None:
        """With a recognizer, its vectors are kept too, so that it need not encode them again."""
        index = _Index(format=archive.FORMAT, kind="gallery", entries=[])
        pictures: dict[str, Image.Image] = {}
        for number, entry in enumerate(self):
            members = {f"{number}/{n}.png": picture for n, picture in enumerate(entry.pictures)}
            conf = None if entry.conf is None else float(entry.conf)
            index.entries.append(_Entry(entry.name, conf, pictures=list(members)))
            pictures |= members

        arrays: dict[str, bytes] = {}
        if recognizer and len(self) and recognizer.manifest.cache_bytes <= _MOST_KEPT_BYTES:
            caches = list(chain.from_iterable(recognizer.caches(self)))
            index.model = recognizer.identity
            for tensor in caches[0]:
                member = f"{tensor}.npy"
                index.vectors[tensor] = member
                arrays[member] = _npy(np.concatenate([cache[tensor] for cache in caches]))

        # A generator, so that only one PNG is held at a time.
        pngs = ((member, archive.png(picture)) for member, picture in pictures.items())
        archive.save(path, index, chain(pngs, arrays.items()))

    @classmethod
    def load(cls, path: PathLike) -> "Gallery":
        gallery = cls()
        with archive.opened(path, "gallery", _Index) as (index, members):
            total = sum(len(entry.pictures) for entry in index.entries)
            _check_count(total)
            vectors = {
                tensor: np.load(io.BytesIO(members.read(member)))
                for tensor, member in index.vectors.items()
            }
            if any(np.shape(array)[:1] != (total,) for array in vectors.values()):
                raise ValueError("its vectors and its pictures differ in number")
            for entry in index.entries:
                pictures = tuple(
                    to_picture(decode_image(io.BytesIO(members.read(member)), str(path)))
                    for member in entry.pictures
                )
                query = Query(entry.name, pictures, entry.conf)
                first_row = gallery._examples
                gallery.add(query)
                if vectors:
                    rows = range(first_row, first_row + len(pictures))
                    gallery._saved[query] = [_cache_at(vectors, row) for row in rows]
        gallery._saved_model = index.model
        return gallery


def _npy(array: np.ndarray) -> bytes:
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def _cache_at(vectors: dict[str, np.ndarray], row: int) -> Cache:
    return {tensor: array[row : row + 1] for tensor, array in vectors.items()}


def _check_count(examples: int) -> None:
    if examples > MAX_EXAMPLES:
        raise JnnError(f"a gallery holds at most {MAX_EXAMPLES:,} pictures", "split it in parts")
