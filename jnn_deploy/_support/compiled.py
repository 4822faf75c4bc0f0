"""Loops that Numba compiles to machine code. They run without the GIL.

Numba is imported at the first call. It compiles a function once for each set of argument types,
and keeps the result on disk.
"""

import functools
import pickle
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any, Generic, ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")


class compiled(Generic[P, R]):
    """A decorator. Such functions may call each other, within one file.

    Numba's cache does not notice a change to another file, so a constant from there is to be
    passed as an argument, unless it is as fixed as a row's layout.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return self._cached(*args, **kwargs)
        except (OSError, EOFError, pickle.UnpicklingError):  # the disk is full, or a file damaged
            with suppress(OSError):
                cast(Any, self._cached).recompile()  # which empties its cache
            self._cached = self.uncached
            return self.uncached(*args, **kwargs)

    @functools.cached_property
    def uncached(self) -> Callable[P, R]:
        """Also what other compiled functions call, whose own machine code then includes it."""
        return self._jit(cache=False)

    @functools.cached_property
    def _cached(self) -> Callable[P, R]:
        try:
            return self._jit(cache=True)
        except RuntimeError:  # there is no folder that it may write to
            return self.uncached

    def _jit(self, cache: bool) -> Callable[P, R]:
        return _numba().njit(self._function, cache=cache, nogil=True, error_model="numpy")


@functools.cache
def _numba() -> ModuleType:
    import numba
    from numba.extending import typeof_impl

    typeof_impl.register(compiled, lambda called, _: numba.typeof(called.uncached))
    return numba
