"""The SQLite file that holds all of an index, so that each change is whole or not there at all.

A *content* is a file's bytes, known by their hash. Frames belong to it, and not to a path, so
a file that is moved or copied is not embedded again.
"""

import os
import shlex
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from jnn_deploy.errors import JnnError
from jnn_deploy.options.index import IndexOptions

FORMAT = 1
FILE_NAME = "index.db"
_BUSY_SECONDS = 120  # for which a reader and the writer wait for each other
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
PRAGMA user_version = {FORMAT};
CREATE TABLE header (json TEXT NOT NULL);
CREATE TABLE sources (path BLOB PRIMARY KEY, is_recursive INTEGER);
CREATE TABLE contents (
    id INTEGER PRIMARY KEY AUTOINCREMENT, sha256 TEXT UNIQUE, is_whole INTEGER DEFAULT 0
);
CREATE TABLE files (
    path BLOB PRIMARY KEY, content INTEGER REFERENCES contents,
    size INTEGER, modified INTEGER, changed INTEGER, mount BLOB
) WITHOUT ROWID;
CREATE INDEX files_by_content ON files (content);
CREATE TABLE frames (
    id INTEGER PRIMARY KEY AUTOINCREMENT, content INTEGER REFERENCES contents ON DELETE CASCADE,
    number INTEGER, time REAL, until REAL, duration REAL, width INTEGER, height INTEGER
);
CREATE INDEX frames_by_content ON frames (content);
CREATE TABLE embeddings (
    frame INTEGER PRIMARY KEY REFERENCES frames ON DELETE CASCADE, regions BLOB, thumbnail BLOB
);
CREATE TABLE segments (number INTEGER PRIMARY KEY, frames INTEGER, last_frame INTEGER, data BLOB);
"""
_FRAME_COLUMNS = "content, number, time, until, duration, width, height"

Sources = dict[str, bool]  # by absolute path, whether its sub-folders are taken


class Header(msgspec.Struct, frozen=True):
    uuid: str  # new at each rebuild
    model: str  # see `examples.model_key`
    depth: int  # of a region's vector
    options: IndexOptions


class FileState(NamedTuple):
    """While this stays the same, a file is taken to be unchanged."""

    size: int
    modified: int  # nanoseconds
    changed: int  # likewise, of the inode: an editor can keep `modified`, but not this
    mount: str  # the folder at which its drive is mounted


class KnownFile(NamedTuple):
    state: FileState
    content: int
    is_whole: bool  # all its frames are stored


class HashedFile(NamedTuple):
    path: str
    state: FileState
    sha256: str


class Content(NamedTuple):
    sha256: str
    files: dict[str, FileState]  # that hold it, by path and in its order


class FrameInfo(NamedTuple):
    """A photo, a page or a frame of video."""

    content: int
    number: int  # among the content's pages or frames
    time: float
    until: float  # in video: the frames up to this time hardly differ from it
    duration: float  # of this one frame; 0 for a still picture
    width: int
    height: int


class EmbeddedFrame(NamedTuple):
    info: FrameInfo
    regions: bytes
    thumbnail: bytes | None  # only of a frame of video


class Extent(NamedTuple):
    """Of a segment's frames."""

    frames: int
    last_frame: int


class Catalogue:
    """Each call has a connection of its own, so any thread may make one, and none holds a lock."""

    def __init__(self, folder: Path, name: str = FILE_NAME) -> None:
        self.folder = folder
        self.path = folder / name
        self._journal = folder / f"{name}-journal"

    @property
    def rebuild_command(self) -> str:
        return f"jnn-index --rebuild {shlex.quote(str(self.folder))}"

    def header(self) -> Header | None:
        """None if there is no index yet."""
        if not self.path.is_file():
            return None
        with self._connected() as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise JnnError(
                    f"the index {self.folder} has format {version}, and this jnn-deploy reads "
                    f"up to {FORMAT}",
                    f"upgrade, or rebuild it with {self.rebuild_command}",
                )
            if not version:  # its making was cut short
                return None
            (text,) = db.execute("SELECT json FROM header").fetchone()
        return msgspec.json.decode(text, type=Header)

    def create(self, header: Header) -> None:
        """In place of any that is there."""
        self._journal.unlink(missing_ok=True)
        self.path.write_bytes(b"")
        with self._connected() as db:
            db.executescript(_SCHEMA)
            db.execute("INSERT INTO header VALUES (?)", [msgspec.json.encode(header).decode()])

    def replace_with(self, other: "Catalogue") -> None:
        self._journal.unlink(missing_ok=True)  # or it would be rolled back into the other
        other.path.replace(self.path)

    def sources(self) -> Sources:
        with self._connected() as db:
            rows = db.execute("SELECT path, is_recursive FROM sources").fetchall()
        return {os.fsdecode(path): bool(is_recursive) for path, is_recursive in rows}

    def add_sources(self, sources: Sources) -> None:
        rows = [(os.fsencode(path), is_recursive) for path, is_recursive in sources.items()]
        with self._connected() as db:
            db.executemany("REPLACE INTO sources VALUES (?, ?)", rows)

    def remove_sources(self, paths: Iterable[str]) -> None:
        with self._connected() as db:
            db.executemany("DELETE FROM sources WHERE path = ?", _as_rows(paths))

    def files(self) -> dict[str, KnownFile]:
        """By path."""
        with self._connected() as db:
            rows = db.execute(
                "SELECT path, size, modified, changed, mount, content, is_whole "
                "FROM files JOIN contents ON content = id"
            ).fetchall()
        return {
            os.fsdecode(path): KnownFile(_state(*state), content, bool(is_whole))
            for path, *state, content, is_whole in rows
        }

    def link_files(self, files: Iterable[HashedFile]) -> dict[str, KnownFile]:
        """Give each the content that has its hash, which is added if it is new."""
        linked = {}
        with self._connected() as db:
            for path, state, sha256 in files:
                db.execute("INSERT OR IGNORE INTO contents (sha256) VALUES (?)", [sha256])
                content, is_whole = db.execute(
                    "SELECT id, is_whole FROM contents WHERE sha256 = ?", [sha256]
                ).fetchone()
                values = (os.fsencode(path), content, *state[:3], os.fsencode(state.mount))
                db.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", values)
                linked[path] = KnownFile(state, content, bool(is_whole))
        return linked

    def remove_files(self, paths: Iterable[str]) -> None:
        with self._connected() as db:
            db.executemany("DELETE FROM files WHERE path = ?", _as_rows(paths))

    def remove_unused_contents(self) -> None:
        with self._connected() as db:
            db.execute("DELETE FROM contents WHERE id NOT IN (SELECT content FROM files)")

    def contents(self, ids: Iterable[int]) -> dict[int, Content]:
        """Less those that no file holds any longer."""
        query = (
            "SELECT sha256, path, size, modified, changed, mount FROM files "
            "JOIN contents ON content = id WHERE id = ? ORDER BY path"
        )
        contents: dict[int, Content] = {}
        with self._connected() as db:
            for content_id in ids:
                for sha256, path, *state in db.execute(query, [content_id]):
                    content = contents.setdefault(content_id, Content(sha256, files={}))
                    content.files[os.fsdecode(path)] = _state(*state)
        return contents

    def unfinished_files(self) -> int:
        with self._connected() as db:
            return db.execute(
                "SELECT count(*) FROM contents CROSS JOIN files ON content = id WHERE NOT is_whole"
            ).fetchone()[0]

    def add_frames(self, frames: Sequence[EmbeddedFrame], whole_contents: Sequence[int]) -> None:
        with self._connected() as db:
            for info, regions, thumbnail in frames:
                added = db.execute(
                    f"INSERT INTO frames ({_FRAME_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)", info
                )
                values = (added.lastrowid, regions, thumbnail)
                db.execute("INSERT INTO embeddings VALUES (?, ?, ?)", values)
            for content in whole_contents:
                db.execute("UPDATE contents SET is_whole = 1 WHERE id = ?", [content])

    def remove_frames_of(self, content: int) -> None:
        with self._connected() as db:
            db.execute("DELETE FROM frames WHERE content = ?", [content])

    def last_frame_of(self, content: int) -> FrameInfo | None:
        query = f"SELECT {_FRAME_COLUMNS} FROM frames WHERE content = ? ORDER BY id DESC"
        with self._connected() as db:
            found = db.execute(query, [content]).fetchone()
        return FrameInfo(*found) if found else None

    def count_frames(self) -> int:
        with self._connected() as db:
            return db.execute("SELECT count(*) FROM frames").fetchone()[0]

    def frame_infos(self) -> dict[int, FrameInfo]:
        """Of every frame, by its id."""
        with self._connected() as db:
            rows = db.execute(f"SELECT id, {_FRAME_COLUMNS} FROM frames").fetchall()
        return {frame: FrameInfo(*info) for frame, *info in rows}

    def frames(self, ids: Iterable[int]) -> dict[int, EmbeddedFrame]:
        """In that order, less those that have been removed."""
        query = (
            f"SELECT {_FRAME_COLUMNS}, regions, thumbnail FROM frames "
            "JOIN embeddings ON frame = id WHERE id = ?"
        )
        with self._connected() as db:
            db.execute("BEGIN")  # so that the file is locked once, and not for each row
            rows = {frame: db.execute(query, [frame]).fetchone() for frame in ids}
        return {
            frame: EmbeddedFrame(FrameInfo(*found[:-2]), *found[-2:])
            for frame, found in rows.items()
            if found
        }

    def extents(self, segment_size: int) -> dict[int, Extent]:
        """Of the frames that are there now, by the number of their segment."""
        query = "SELECT id / ?, count(*), max(id) FROM frames GROUP BY 1"
        with self._connected() as db:
            return {number: Extent(*rest) for number, *rest in db.execute(query, [segment_size])}

    def stored_extents(self) -> dict[int, Extent]:
        query = "SELECT number, frames, last_frame FROM segments"
        with self._connected() as db:
            return {number: Extent(*rest) for number, *rest in db.execute(query)}

    def segment(self, number: int, extent: Extent) -> bytes | None:
        query = "SELECT data FROM segments WHERE number = ? AND frames = ? AND last_frame = ?"
        with self._connected() as db:
            found = db.execute(query, [number, *extent]).fetchone()
        return found[0] if found else None

    def put_segment(self, number: int, extent: Extent, data: bytes) -> None:
        with self._connected() as db:
            db.execute("REPLACE INTO segments VALUES (?, ?, ?, ?)", [number, *extent, data])

    def remove_segment(self, number: int) -> None:
        with self._connected() as db:
            db.execute("DELETE FROM segments WHERE number = ?", [number])

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """What the block writes is one transaction."""
        address = f"{self.path.absolute().as_uri()}?mode=rw"  # so that no file is made
        try:
            with closing(sqlite3.connect(address, _BUSY_SECONDS, uri=True)) as db, db:
                db.execute("PRAGMA foreign_keys = ON")
                yield db
        except sqlite3.OperationalError as error:
            raise JnnError(
                f"the index {self.folder} could not be read or written ({error})",
                "check its disk for room and its permissions, and try again. What it held is kept",
            ) from error
        except sqlite3.DatabaseError as error:
            raise JnnError(
                f"the index {self.folder} is damaged ({error})",
                f"rebuild it with {self.rebuild_command} SOURCE...",
            ) from error


def _as_rows(paths: Iterable[str]) -> list[tuple[bytes]]:
    """As bytes, since a name need not be UTF-8."""
    return [(os.fsencode(path),) for path in paths]


def _state(size: int, modified: int, changed: int, mount: bytes) -> FileState:
    return FileState(size, modified, changed, os.fsdecode(mount))
