"""Find the rows of a batch that are equal in every bit."""

from collections.abc import Sequence

import numpy as np
import pandas

from cvxbandits.validation import Array


def as_words(arrays: Sequence[Array]) -> Array:
    """The bits of arrays with one leading axis in common, side by side in a table of integers."""
    tables = (np.ascontiguousarray(array).reshape(len(array), -1) for array in arrays)
    return np.hstack([table.view(np.uint64 if table.itemsize == 8 else np.uint8) for table in tables], dtype=np.uint64)


def equal_rows(words: Array) -> tuple[Array, Array]:
    """The group of each row, and the first row of each group. Groups are numbered as they first appear.

    >>> equal_rows(np.array([[5, 1], [2, 0], [5, 1], [5, 0]]))
    (array([0, 1, 0, 2]), array([0, 1, 3]))
    """
    groups = np.zeros(len(words), dtype=int)
    for column in words.T[(words != words[0]).any(axis=0)]:  # only those that tell some rows apart
        codes, values = pandas.factorize(column)
        groups = pandas.factorize(groups * len(values) + codes)[0]
    groups_so_far = np.maximum.accumulate(groups) + 1
    return groups, np.flatnonzero(np.diff(groups_so_far, prepend=0))
