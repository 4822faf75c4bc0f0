"""An engine, with the caches of the queries that it has seen."""

import threading
import weakref
from collections import OrderedDict
from typing import NoReturn, TypeVar

from jnn_deploy._support.files import PathLike
from jnn_deploy._support.warning_log import WarningLog
from jnn_deploy.bundle import open_bundle
from jnn_deploy.engines.choice import check_threads, open_engine
from jnn_deploy.engines.contract import Engine
from jnn_deploy.errors import JnnError
from jnn_deploy.imaging.scenes import cropping_advice, is_uncropped
from jnn_deploy.methods import method_of
from jnn_deploy.methods.base import Bound, Cache
from jnn_deploy.options.engine import EngineChoice
from jnn_deploy.query import Query, check_examples

R = TypeVar("R", bound="OpenModel")
_KEPT_BINDINGS = 4  # sets of queries whose stacked caches are kept


class OpenModel:
    def __init__(
        self,
        task: str,
        engine: PathLike | Engine | None,
        backend: str,
        precision: str,
        device: str,
        threads: int | None,
    ) -> None:
        self._choice = EngineChoice(backend, precision, device, threads)
        self._engine: Engine | None = None
        self._is_closed = False
        # The shipped model may never be needed. These choices can be met on any machine.
        is_usual = (backend, precision) == ("auto", "auto") and device in ("auto", "cpu")
        if engine is None and task == "detector" and is_usual:
            check_threads(threads)
            self.manifest = open_bundle().manifest
            self.method = method_of(self.manifest)
        else:
            self._engine = (
                engine
                if isinstance(engine, Engine)
                else open_engine(engine, task=task, **self._choice._asdict())
            )
            self.manifest = self._engine.manifest
            self.method = self._engine.method
        self.warning_log = WarningLog()
        self._lock = threading.RLock()
        self._encoded: weakref.WeakKeyDictionary[Query, list[Cache]] = weakref.WeakKeyDictionary()
        self._bound: OrderedDict[tuple[Query, ...], Bound] = OrderedDict()

    @property
    def engine(self) -> Engine:
        """`str` of it names the back end, the device and the precision that were chosen."""
        if self._engine is None:
            with self._lock:
                if self._is_closed:
                    raise JnnError(f"this {type(self).__name__} is closed", "make a new one")
                self._engine = self._engine or open_engine(**self._choice._asdict())
        self._engine.check_process()
        return self._engine

    @property
    def awaits_use(self) -> bool:
        """Its engine will be opened when it is first needed."""
        return self._engine is None and not self._is_closed

    def close(self) -> None:
        with self._lock:
            engine = self._engine
            self._engine = None
            self._is_closed = True
        self._encoded.clear()
        self._bound.clear()
        if engine:
            engine.close()

    def __enter__(self: R) -> R:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "not used yet" if self.awaits_use else self._engine or "closed"
        return f"<{type(self).__name__} {self.manifest.family}: {state}>"

    def __reduce__(self) -> NoReturn:
        raise JnnError(f"a {type(self).__name__} cannot be sent to a process", "open one in it")

    def encoded(self, query: Query) -> list[Cache]:
        """One for each of its examples, kept for as long as the query lives."""
        caches = self._encoded.get(query)
        if caches is None:
            self.engine.check_room(query.examples)
            caches = self._encode(query)
            self._encoded[query] = caches
            self.warning_log.add(query.warnings)
        return caches

    def _encode(self, query: Query) -> list[Cache]:
        engine = self.engine
        engine.method.check(query.options(engine.method.match))
        caches = engine.method.encode(engine, query)
        if self.manifest.task == "detector":
            _advise_cropping(query)
        return caches

    def stacked(self, queries: tuple[Query, ...]) -> Bound:
        """Their caches as the engine takes them. The last few sets are kept."""
        with self._lock:
            if queries not in self._bound:
                examples = sum(query.examples for query in queries)
                check_examples(examples)
                self.engine.check_room(examples)
                bound = self.engine.bind([self.encoded(query) for query in queries])
                if len(self._bound) >= _KEPT_BINDINGS:
                    self._bound.popitem(last=False)
                self._bound[queries] = bound
            self._bound.move_to_end(queries)
            return self._bound[queries]


def _advise_cropping(query: Query) -> None:
    """By its pictures' shape. A model for kinds also advises by what it sees in them."""
    examples = zip(query.cutouts, query.surroundings, query.embeddings, strict=True)
    for picture, around, embeddings in examples:
        was_boxed = bool(around or embeddings)
        if not was_boxed and is_uncropped(picture):
            query.warn(cropping_advice(query.name))
