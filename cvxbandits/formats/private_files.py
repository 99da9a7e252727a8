"""Where a reproduction goes if the user names no file. It holds their data, so nobody else may read it."""

import os
import secrets
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cvxbandits.errors import InputError

KEPT = 50


def save_privately(write: Callable[[str], object]) -> str:
    """Have `write` make a new file in the user's own temporary folder, and return its name. The newest `KEPT` stay."""
    try:
        path = _private_folder() / f"mismatch-{secrets.token_hex(8)}.jsonl"
        write(str(path))
        path.chmod(0o600)
        _remove_oldest(path)
    except OSError as error:
        raise InputError(f"cannot write to the temporary directory: {error.strerror}") from None
    return str(path)


def _private_folder() -> Path:
    """The usual folder. If someone else took its name first, one with a random ending, which later checks find."""
    usual = Path(tempfile.gettempdir(), f"cvxbandits-{os.geteuid() if os.name == 'posix' else 'mismatches'}")
    with suppress(FileExistsError):
        usual.mkdir(mode=0o700)
    if _is_private(usual):
        return usual
    spare = min(filter(_is_private, usual.parent.glob(f"{usual.name}-*")), default=None)
    spare = spare or Path(tempfile.mkdtemp(prefix=f"{usual.name}-"))
    if not _is_private(spare):  # the file system keeps no permissions
        spare.rmdir()
        raise InputError(f"{usual.parent} cannot hold a private folder; set TMPDIR, or name a file")
    return spare


def _is_private(folder: Path) -> bool:
    try:
        found = folder.lstat()  # a link is not followed
    except FileNotFoundError:
        return False
    # The set-group-ID bit may be inherited, and lets nobody in. On Windows the temporary directory is the user's own.
    return stat.S_ISDIR(found.st_mode) and (
        os.name != "posix" or (found.st_uid == os.geteuid() and found.st_mode & 0o777 == 0o700)
    )


def _remove_oldest(newest: Path) -> None:
    """Half-written files of killed checks go too. A parallel check may remove any file first."""
    written = {}
    for path in {*newest.parent.glob("mismatch-*"), *newest.parent.glob(".*.partial*")} - {newest}:
        with suppress(OSError):
            written[path] = path.lstat().st_mtime_ns
    for path in sorted(written, key=lambda path: (written[path], path), reverse=True)[KEPT - 1 :]:
        with suppress(OSError):
            path.unlink()
