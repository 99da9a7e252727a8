"""Compile with numba, and keep the result where that is possible."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pickle import UnpicklingError
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_UNUSABLE = OSError, EOFError, UnpicklingError  # the last two from a file that a power cut left empty or short


class _OptionalCache(FunctionCache):
    """numba's cache, except that a full disk or a damaged file only costs the time to compile."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Compiled code needs only numba's runtime. numba itself would first load the whole compiler, for 0.4 s."""
        rtsys.initialize(context)
        with suppress(*_UNUSABLE):
            if (code := self._load_overload(signature, context)) is not None:
                return code
        _announce()
        return None

    def save_overload(self, signature: Any, code: Any) -> None:
        try:
            super().save_overload(signature, code)
        except _UNUSABLE:
            with suppress(OSError):  # the index is written first, and may now name the code of an older source
                os.unlink(self._cache_file._index_path)


@cache
def _announce() -> None:
    """Explain the wait, once, if someone is watching a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("cvxbandits: compiling, which takes some seconds and is needed only once", file=sys.stderr, flush=True)


def compiled(**options: Any) -> Callable[[Any], Any]:
    """`njit(cache=True)`, which also works where nothing can be written."""

    def decorate(function: Any) -> Any:
        dispatcher = njit(**options)(function)
        with suppress(RuntimeError):  # numba found no folder for a cache
            dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return decorate
