"""What `Detector` and `Recognizer` share: an engine, and the caches of the queries it has seen."""

import threading
import weakref
from typing import Any, TypeVar

from jnn_deploy._support.files import PathLike
from jnn_deploy.engines.base import Cache
from jnn_deploy.engines.choice import open_engine
from jnn_deploy.engines.contract import Engine
from jnn_deploy.errors import JnnError
from jnn_deploy.query import Query

R = TypeVar("R", bound="Runner")


class Runner:
    def __init__(
        self,
        task: str,
        engine: PathLike | Engine | None,
        backend: str,
        precision: str,
        device: str,
        threads: int | None,
    ) -> None:
        if isinstance(engine, Engine):
            opened = engine
        else:
            opened = open_engine(engine, backend, device, precision, threads, task)
        self._engine: Engine | None = opened
        self.manifest, self._lock = opened.manifest, threading.RLock()
        self._encoded: weakref.WeakKeyDictionary[Query, list[Cache]] = weakref.WeakKeyDictionary()

    @property
    def engine(self) -> Engine:
        """`str` of it names the back end, the device and the precision that were chosen."""
        if self._engine is None:
            raise JnnError(f"this {type(self).__name__} is closed", "make a new one")
        self._engine.check_process()
        return self._engine

    def close(self) -> None:
        engine, self._engine = self._engine, None
        self._encoded.clear()
        if engine:
            engine.close()

    def __enter__(self: R) -> R:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.manifest.family}: {self._engine or 'closed'}>"

    def __reduce__(self) -> Any:
        raise JnnError(f"a {type(self).__name__} cannot be sent to a process", "open one in it")

    def _needs_finder(self, options: dict[str, object]) -> None:
        for name, value in options.items():
            if value and not self.manifest.finder:
                raise JnnError(
                    f"a {self.manifest.family} model cannot honour {name}",
                    "use the shipped finder (leave out --engine), or leave that option out",
                )

    def _caches(self, query: Query) -> list[Cache]:
        """One for each of its pictures, kept for as long as the query lives."""
        caches = self._encoded.get(query)
        if caches is None:
            engine = self.engine
            engine.check_room(query.examples)
            self._needs_finder({"rotation": query.rotation, "unlike": query.unlike})
            sees_shapes = self.manifest.query_inputs[0].sizes != ((1, 1),)
            if self.manifest.task == "detector" and sees_shapes:
                query.refuse_blanks()
            pictures = query.cutouts if self.manifest.finder else query.pictures
            caches = [engine.encode(picture, query.rotation) for picture in pictures]
            caches += [engine.encode(other, query.rotation, unlike=True) for other in query.unlike]
            self._encoded[query] = caches
        return caches
