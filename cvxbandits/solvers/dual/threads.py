"""Keep BLAS on one thread while Newton's method runs.

NumPy and SciPy each bring a BLAS with its own threads, which spin while they wait. On matrices of a few hundred rows
they gain nothing, and on a busy machine they can make a step several times slower.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

THREADED_WORK = 2e5  # multiplications; OpenBLAS keeps a smaller product on one thread anyway


def one_thread(rows: int, columns: int) -> AbstractContextManager[Any]:
    """For equations of this shape. The limit is global, so call it inside `precision`, where threads take turns."""
    return _controller().limit(limits=1, user_api="blas") if rows * rows * columns > THREADED_WORK else nullcontext()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
