"""The statuses 0, 1 and 3 are verdicts, so a command that breaks down must end with another."""

import errno
import io
import os
import sys
import traceback
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from typing import Any

from cvxbandits.errors import InputError, ProofError

BAD_INPUT, INCONCLUSIVE, CRASH = 2, 3, 4
INTERRUPTED, READER_LEFT = 130, 141  # what a shell shows for SIGINT and SIGPIPE
NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
SYSTEM_FAULTS = NO_ROOM | {errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ENFILE}  # no other input would mend these


def report_failure(error: BaseException) -> int:
    """Say on standard error why the command stopped, and return its exit status."""
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has had enough
        return READER_LEFT
    status = CRASH
    with suppress(Exception):  # there may be no memory left even for the message
        causes = _causes(error)
        if any(isinstance(cause, MemoryError) for cause in causes):
            message = "out of memory"
        elif isinstance(error, InputError | ProofError):
            message = str(error)
            if not any(isinstance(cause, OSError) and cause.errno in SYSTEM_FAULTS for cause in causes):
                status = BAD_INPUT if isinstance(error, InputError) else INCONCLUSIVE
        elif isinstance(error, OSError):
            unnamed = "standard output or the temporary directory" if error.errno in NO_ROOM else None
            message = ": ".join(str(part) for part in (error.filename or unnamed, error.strerror or error) if part)
        elif isinstance(error, ImportError):
            message = f"cannot load a library: {[cause for cause in causes if isinstance(cause, ImportError)][-1]}"
        elif isinstance(error, BrokenExecutor):
            message = "a worker process died, perhaps for lack of memory; the same command resumes"
        else:
            traceback.print_exception(error)
            message = "an unexpected error, and no verdict"
        print(f"cvxbandits: {' '.join(message.splitlines())}", file=sys.stderr)
    return status


def _causes(error: BaseException | None) -> list[BaseException]:
    """The error, then the one that it was raised from, and so on."""
    causes = []
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes


class _Messages(io.FileIO):
    """Standard error. A note or a progress bar that cannot be shown is no reason to stop."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            super().write(data)
        return len(data)


def guard_streams() -> None:
    """Make a closed input or output fail when it is used, and standard error never fail."""
    for number, name, flags in [(0, "stdin", os.O_WRONLY), (1, "stdout", os.O_RDONLY), (2, "stderr", os.O_WRONLY)]:
        if getattr(sys, name) is None:
            point_at_nothing(number, flags)  # or the next file to be opened would take the stream's place
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
    messages = _Messages(2, "w", closefd=False)
    sys.stderr = io.TextIOWrapper(messages, sys.stderr.encoding, "backslashreplace", write_through=True)


def end_workers() -> None:
    """After a crash there may be no memory left to ask them to stop, and Python would wait for them for ever."""
    with suppress(Exception):
        for worker in sys.modules["multiprocessing"].active_children() if "multiprocessing" in sys.modules else ():
            worker.terminate()


def point_at_nothing(descriptor: int, flags: int = os.O_WRONLY) -> None:
    with suppress(OSError):
        os.dup2(os.open(os.devnull, flags), descriptor)
        os.set_inheritable(descriptor, True)


def pin_exit_status(status: int) -> None:
    """Whatever C's `exit` is called with, end with `status`. The latest call counts.

    OpenBLAS calls exit(1) when it gets no memory, which no Python handler sees.
    """
    with suppress(ImportError, AttributeError, OSError, TypeError):  # Windows has no such function
        import ctypes

        library = ctypes.CDLL(None)
        library["__cxa_atexit"](library["_exit"], ctypes.c_void_p(status), None)
