"""Loops that Numba compiles to machine code. They run without the GIL.

Numba is imported at the first call. It compiles a function once for each set of argument types,
and keeps the result on disk.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Generic, ParamSpec, TypeVar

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
        return self.dispatcher(*args, **kwargs)

    @functools.cached_property
    def dispatcher(self) -> Callable[P, R]:
        jit = functools.partial(_numba().njit, self._function, nogil=True, error_model="numpy")
        try:
            return jit(cache=True)
        except RuntimeError:  # it found no folder that it may write to
            return jit()


@functools.cache
def _numba() -> ModuleType:
    import numba
    from numba.extending import typeof_impl

    typeof_impl.register(compiled, lambda called, _: numba.typeof(called.dispatcher))
    return numba
