"""Keep BLAS on one thread while Newton's method runs.

NumPy and SciPy each bring a BLAS with its own threads, which spin while they wait. On matrices of a few hundred rows
they gain nothing, and on a busy machine they can make a step several times slower.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

THREADED_WORK = 2e5  # multiplications; OpenBLAS keeps a smaller product on one thread anyway


def one_thread(rows: int, columns: int) -> AbstractContextManager[Any]:
    """For equations of this shape. The limit is global, so call it inside `precision`, where threads take turns."""
    controller = _controller() if rows * rows * columns > THREADED_WORK else None
    return nullcontext() if controller is None else controller.limit(limits=1, user_api="blas")


@cache
def _controller() -> Any:
    return import_module("threadpoolctl").ThreadpoolController() if find_spec("threadpoolctl") else None
