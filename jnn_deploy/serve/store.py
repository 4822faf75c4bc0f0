"""The server's queries. With a folder, a change is on disk before it is acknowledged."""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from jnn_deploy._support.files import check_folder, remove_scratch, write_whole, writing
from jnn_deploy.errors import JnnError, check_query_names
from jnn_deploy.query import SUFFIX, Query, check_examples
from jnn_deploy.serve.guard import Refusal

_ORDER = ".order.json"


class UnknownQuery(JnnError):
    pass


class Store:
    def __init__(self, folder: Path | None, given: Iterable[Query] = ()) -> None:
        """`given` take the place of stored queries of their names, and are not stored."""
        self.folder, self.lock = folder, threading.RLock()
        self.on_change: Callable[[], None] = lambda: None
        self._files: dict[str, list[Path]] = {}  # a user may have copied a second in
        stored: dict[str, Query] = {}
        if folder:
            check_folder(folder)
            remove_scratch(folder)
        for path in sorted(folder.glob(f"[!.]*{SUFFIX}")) if folder else []:
            query = Query.load(path)
            stored[query.name] = query
            self._files.setdefault(query.name, []).append(path)
        own = {query.name: query for query in given}
        self._given, every = set(own), stored | own
        # Replaced whole, never changed, so that a request keeps the queries that it began with.
        self.queries = {name: every[name] for name in (*self._order(), *every) if name in every}

    def chosen(self, names: Sequence[str]) -> tuple[Query, ...]:
        """With no names, all."""
        queries = self.queries
        try:
            check_query_names(names, queries)
        except JnnError as error:
            raise UnknownQuery(*error.args) from error
        return tuple(queries[name] for name in dict.fromkeys(names) or queries)

    def put(self, query: Query) -> bool:
        """True if it is new."""
        with self.lock:
            self._refuse_given(query.name)
            queries, new = {**self.queries, query.name: query}, query.name not in self.queries
            check_examples(sum(each.examples for each in queries.values()))
            if self.folder:
                name = hashlib.sha256(query.name.encode()).hexdigest()[:24] + SUFFIX
                if new:
                    write_whole(self.folder / _ORDER, json.dumps(list(queries)).encode())
                query.save(self._files.setdefault(query.name, [self.folder / name])[-1])
            self._take(queries)
            return new

    def remove(self, name: str) -> None:
        with self.lock:
            self.chosen([name])
            self._refuse_given(name)
            for path in self._files.get(name, ()):
                with writing(path):
                    path.unlink(missing_ok=True)
            self._take({other: query for other, query in self.queries.items() if other != name})

    def _take(self, queries: dict[str, Query]) -> None:
        self._flush_folder()
        self.queries = queries
        self.on_change()

    def _refuse_given(self, name: str) -> None:
        if self.folder and name in self._given:
            raise Refusal(
                409,
                f"{name!r} was given with --query, so a restart would undo any change to it",
                "use another name, or start the server without it",
            )

    def _order(self) -> list[str]:
        """Only a matter of looks, so a missing or damaged file is no fault."""
        with suppress(OSError, ValueError, TypeError):
            return (
                list(map(str, json.loads((self.folder / _ORDER).read_bytes())))
                if self.folder
                else []
            )
        return []

    def _flush_folder(self) -> None:
        if self.folder and self.folder.is_dir() and os.name == "posix":
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
