"""The errors that cvxbandits raises on purpose."""


class CvxbanditsError(Exception):
    """The base of every error that this package raises on purpose."""


class InputError(CvxbanditsError, ValueError):
    """The input is malformed or meaningless. The message names the place and the cause."""

    columns: tuple[str, ...] = ()  # of the log that was being read, if any


class UnsupportedError(InputError):
    """The request makes sense, but the chosen engine or solver cannot serve it."""


class ProofError(CvxbanditsError, ArithmeticError):
    """The oracle could not prove an answer, and so gives none."""


UNBOUNDED = "the problem is unbounded: the objective keeps improving as the variables grow, as far as doubles go"


class located:
    """Put `place`, such as a line or a field, in front of any of our errors raised inside."""

    def __init__(self, place: str) -> None:
        self.place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, CvxbanditsError):
            error.args = (f"{self.place}: {error}",)
