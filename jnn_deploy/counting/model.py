"""What counting needs of a detector. `jnn_deploy.Detector` has it all."""

from collections.abc import Mapping
from typing import Any, Protocol

from jnn_deploy.engines.contract import Engine
from jnn_deploy.methods.base import Method
from jnn_deploy.options.search import Search
from jnn_deploy.query import Query
from jnn_deploy.search.bound import BoundSearch


class CountingModel(Protocol):
    @property
    def method(self) -> Method[Any]: ...

    @property
    def engine(self) -> Engine: ...

    def bind_ids(self, queries: Mapping[int, Query], options: Search) -> BoundSearch: ...
