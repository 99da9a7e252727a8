"""Open files for reading and writing."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cvxbandits.errors import InputError
from cvxbandits.limits import MAX_LINE_CHARACTERS

PathLike = str | os.PathLike[str]
SCRATCH = re.compile(r"\.[0-9a-f]{32}\.partial.*")  # the name of a file that is still being written
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_TEXT = {  # by the end of a file's name
    r"xls[xmb]?|ods|numbers": "it is a spreadsheet; save the sheet as CSV, or in Python pass pandas.read_excel(path)",
    r"np[yz]": "it is a NumPy file; write the array with numpy.savetxt, or in Python pass the array from numpy.load",
    r"zip|7z|tar|tgz|zst": "it is an archive; unpack it, or compress the one file as .gz, .bz2 or .xz",
    r"pkl|pickle|pt|mat|h5|hdf5|feather|arrow|rds|rdata|dta|sav": "it is in a binary format; export the data as CSV",
}


def text_lines(path: PathLike) -> Iterator[str]:
    """The lines of a UTF-8 file, which may be compressed, or of standard input for "-"."""
    count, opener = 0, _OPENERS.get(Path(path).suffix.lower(), open)
    try:
        with io.TextIOWrapper(sys.stdin.buffer if path == "-" else opener(path, "rb"), encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE_CHARACTERS):
                count += 1
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(f"line {count}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
                yield line
    except UnicodeDecodeError as error:
        for endings, advice in _NOT_TEXT.items():
            if re.search(rf"\.({endings})(\.(gz|bz2|xz))?$", Path(path).name, re.IGNORECASE):
                raise InputError(advice) from None
        line_number = count + 1 + error.object[: error.start].count(b"\n")
        raise InputError(f"line {line_number}: not UTF-8 text; save the file as UTF-8") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None


def is_parquet(path: PathLike) -> bool:
    """Is it named as a Parquet file? The name may end in the codec, as in the manual of pandas."""
    return bool(re.search(r"\.(parquet|pq)(\.(gzip|snappy|zstd))?$", Path(path).name, re.IGNORECASE))


def name_of(path: PathLike) -> str:
    return "standard input" if path == "-" else os.fspath(path)


@contextmanager
def replacing(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """A scratch path to write to, which becomes `path` only once it is whole."""
    target = Path(path)
    if SCRATCH.fullmatch(target.name):  # an outer call sees to it, and knows the name to report
        yield target
        return
    if target.exists() and not overwrite:
        raise InputError(f"{target}: it exists already, and is not overwritten")
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial{target.suffix}")
    try:
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"{target}: cannot write it: {error.strerror}") from None
    finally:
        if scratch.exists():
            scratch.unlink()
