"""The server's queries. With a folder, a change is on disk before it is acknowledged."""

import hashlib
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from jnn_deploy._support.files import check_folder, write_error
from jnn_deploy.errors import JnnError, check_query_names
from jnn_deploy.query import SUFFIX, Query, check_examples


class UnknownQuery(JnnError):
    pass


class Store:
    def __init__(self, folder: Path | None, given: Iterable[Query] = ()) -> None:
        """`given` take the place of stored queries of their names, and are not stored."""
        self._folder, self._lock = folder, threading.Lock()
        if folder:
            check_folder(folder)
        paths = sorted(folder.glob(f"[!.]*{SUFFIX}")) if folder else []
        stored = {path: Query.load(path) for path in paths}
        self._files = {query.name: path for path, query in stored.items()}
        # Replaced whole, never changed, so that a request keeps the queries that it began with.
        self.queries = {query.name: query for query in (*stored.values(), *given)}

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
        with self._lock:
            queries = {**self.queries, query.name: query}
            check_examples(sum(each.examples for each in queries.values()))
            if self._folder:
                name = hashlib.sha256(query.name.encode()).hexdigest()[:24] + SUFFIX
                query.save(self._files.setdefault(query.name, self._folder / name))
                self._flush_folder()
            new, self.queries = query.name not in self.queries, queries
            return new

    def remove(self, name: str) -> None:
        with self._lock:
            self.chosen([name])
            if path := self._files.get(name):
                try:
                    path.unlink(missing_ok=True)
                except OSError as error:
                    raise write_error(path, error) from error
                self._flush_folder()
            self.queries = {other: query for other, query in self.queries.items() if other != name}

    def _flush_folder(self) -> None:
        if self._folder and os.name == "posix":
            descriptor = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
