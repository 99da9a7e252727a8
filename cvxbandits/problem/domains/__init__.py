"""The domains, and their records."""

from typing import Any

from cvxbandits.errors import located
from cvxbandits.problem.domains.ball import Ball
from cvxbandits.problem.domains.base import DOMAINS, Domain
from cvxbandits.problem.domains.box import Box
from cvxbandits.problem.domains.polytope import Polytope
from cvxbandits.problem.domains.simplex import Simplex
from cvxbandits.validation import keys, named

__all__ = ["DOMAINS", "Ball", "Box", "Domain", "Polytope", "Simplex", "domain_from_record"]


def domain_from_record(record: Any) -> Domain:
    """The domain that a record describes."""
    with located("domain"):
        kind, fields = named(record, DOMAINS, "domain")
        return kind(**keys(fields, [], kind.parameters))
