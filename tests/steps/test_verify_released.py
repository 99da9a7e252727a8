"""Certificates that version 0.1.0 wrote still verify."""

import pytest
from conftest import CASES, read_lines

from cvxbandits.verify import rejection

RELEASED = {record["id"]: record for record in read_lines(CASES / "format-1" / "certificates.jsonl")}


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_certificate_verifies(name):
    assert rejection(RELEASED[name]) is None
