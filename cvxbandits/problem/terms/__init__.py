"""The regularizers, one a file, and their records."""

from collections.abc import Mapping
from typing import Any

from cvxbandits.errors import InputError, located
from cvxbandits.problem.terms.base import TERMS, Regularizer, Sum, Term, combined
from cvxbandits.problem.terms.clique_barrier import CliqueBarrier
from cvxbandits.problem.terms.cliques import CliqueTerm
from cvxbandits.problem.terms.complement_shannon import ComplementShannon
from cvxbandits.problem.terms.coordinatewise import Coordinatewise
from cvxbandits.problem.terms.custom import CustomRegularizer
from cvxbandits.problem.terms.euclidean import Euclidean
from cvxbandits.problem.terms.l1 import L1
from cvxbandits.problem.terms.log_barrier import LogBarrier
from cvxbandits.problem.terms.quadratic import Quadratic
from cvxbandits.problem.terms.separable import Separable
from cvxbandits.problem.terms.shannon import Shannon
from cvxbandits.problem.terms.tsallis import Tsallis
from cvxbandits.problem.terms.tsallis_shannon import TsallisShannon
from cvxbandits.validation import keys, named, shown

__all__ = [
    "L1",
    "TERMS",
    "CliqueBarrier",
    "CliqueTerm",
    "ComplementShannon",
    "Coordinatewise",
    "CustomRegularizer",
    "Euclidean",
    "LogBarrier",
    "Quadratic",
    "Regularizer",
    "Separable",
    "Shannon",
    "Sum",
    "Term",
    "Tsallis",
    "TsallisShannon",
    "combined",
    "regularizer_from_record",
]


def regularizer_from_record(record: Any, field: str = "regularizer") -> Regularizer:
    """The regularizer that a list of term records describes."""
    if isinstance(record, Mapping):
        record = [record]
    if not isinstance(record, list | tuple):
        raise InputError(f"{field}: expected a list of terms, got {shown(record)}")
    terms = []
    for position, entry in enumerate(record):
        with located(f"{field}[{position}]"):
            kind, fields = named(entry, TERMS, "term")
            terms.append(kind(**keys(fields, kind.parameters, ["weight"])))
    with located(field):
        return combined(terms)
