"""Full disks, closed streams, read-only installs and killed processes."""

import errno
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from conftest import EXAMPLES

import cvxbandits as cb
from cvxbandits.cli import COMMANDS
from cvxbandits.errors import InputError
from cvxbandits.formats.files import replacing
from cvxbandits.formats.private_files import KEPT, save_privately

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and /proc")

PACKAGE = Path(cb.__file__).parent
COMMAND = [sys.executable, "-m", "cvxbandits"]
VERIFIER = [sys.executable, "-I", "-S", PACKAGE / "verify.py"]
STEPS, TRACE, FAULTY = (EXAMPLES / f"{name}.jsonl" for name in ("steps", "tsallis-inf", "faulty-tsallis-inf"))
SMALL = """
rounds = 5
runs = 2
audit = 0
learner = "exp3"
environment = { name = "bernoulli", means = [0.3, 0.6] }
"""
ARGUMENTS = {
    "identify": [EXAMPLES / "tsallis-inf.jsonl"],
    "solve": [STEPS],
    "check": [TRACE],
    "verify": [STEPS],
    "bounds": [TRACE],
    "vectors": ["--only", "schema"],
    "run": ["e.toml", "--out", "out"],
}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    (tmp_path / "e.toml").write_text("pictures = []" + SMALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE.parent))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def shell(script, *words, **options):
    """Run `script`, in which "$@" stands for the words."""
    return subprocess.run(["sh", "-c", script, "sh", *map(str, words)], capture_output=True, text=True, **options)


def assert_crash(result, message):
    assert (result.returncode, result.stderr.count("\n")) == (4, 1), result.stderr
    assert message in result.stderr


@pytest.mark.parametrize("name", [*COMMANDS, "--help"])
def test_a_full_output_is_no_verdict(name):
    assert_crash(shell('"$@" >/dev/full', *COMMAND, name, *ARGUMENTS.get(name, [])), "No space left")


@pytest.mark.parametrize("program", [[*COMMAND, "verify"], VERIFIER], ids=["command", "alone"])
@pytest.mark.parametrize(
    ("rest", "status"),
    [
        ("steps >/dev/full", 4),
        ("steps >/dev/full 2>/dev/full", 4),
        ("steps >&-", 4),
        ("steps >&- 2>&-", 4),
        ("steps 2>&-", 1),
        ("- <&-", 2),
        ("missing", 2),
        ("missing 2>/dev/full", 2),
        ("missing 2>&-", 2),
        ("2>/dev/full", 2),
    ],
)
def test_closed_and_full_streams(program, rest, status):
    shutil.copy(STEPS, "steps")
    result = shell(f'"$@" {rest}', *program)
    assert (result.returncode, bool(result.stdout)) == (status, status == 1)
    assert result.stderr.count("\n") <= 1


def test_a_progress_bar_that_cannot_be_shown_stops_nothing():
    result = shell('"$@" 2>/dev/full', *COMMAND, "run", *ARGUMENTS["run"], "--progress")
    assert result.returncode == 0
    assert "The tables and pictures are in out" in result.stdout


def test_a_reader_that_left_is_no_verdict():
    read, write = os.pipe()
    os.close(read)
    result = subprocess.run([*COMMAND, "verify", STEPS], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("raise MemoryError", "out of memory"),
        ("raise ImportError('failed to map\\nsegment')", "cannot load a library: failed to map segment"),
        ("import ctypes, os; os.write(2, b'giving up\\n'); ctypes.CDLL(None).exit(1)", "giving up"),  # as OpenBLAS does
    ],
)
def test_a_library_that_fails_to_load(source, message):
    Path("numpy.py").write_text(source)
    assert_crash(shell('"$@"', *COMMAND, "solve", STEPS), message)


@pytest.mark.parametrize("error", ["ZeroDivisionError", "BaseException"])
def test_a_bug_keeps_its_traceback(error):
    Path("numpy.py").write_text(f"raise {error}")
    result = shell('"$@"', *COMMAND, "solve", STEPS)
    assert result.returncode == 4
    assert "Traceback" in result.stderr


@pytest.mark.parametrize("arguments", [["check", TRACE], ["vectors", "--only", "schema", "--out", "new"]])
def test_files_that_cannot_grow(arguments):
    assert_crash(shell('ulimit -f 1; "$@"', *COMMAND, *arguments), "File too large")
    assert os.listdir() == ["e.toml"]


def test_a_full_cache_only_costs_time():
    result = shell('ulimit -f 8; NUMBA_CACHE_DIR=cache "$@"', *COMMAND, "run", *ARGUMENTS["run"])
    assert (result.returncode, result.stderr) == (0, "")
    assert not list(Path("cache").rglob("*.nbi"))


def test_a_damaged_cache_only_costs_time(monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    Path("kernel.py").write_text("from cvxbandits.compiling import compiled\nprint(compiled()(lambda x: x + 1)(1))")
    script = '"$@" && find cache -name "*.nbi" | xargs truncate -s 0 && "$@"'
    assert shell(script, sys.executable, "kernel.py").stdout == "2\n2\n"


def test_a_failed_write_names_the_file_and_not_its_scratch():
    with pytest.raises(InputError, match=r"^a\.csv: cannot write it"), replacing("a.csv") as outer, replacing(outer):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_read_only_install_home_and_result_folder():
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []
    if shell('"$@" -c "import numpy"', *nobody, sys.executable).returncode:
        pytest.skip("root ignores permissions, and no other user can run this Python")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # other users cannot enter pytest's folders
        root = Path(name)
        shutil.copytree(PACKAGE, root / "cvxbandits", ignore=shutil.ignore_patterns("__pycache__"))
        (root / "e.toml").write_text(SMALL)
        shell("mkdir tmp && chmod -R a=rX . && chmod 777 tmp", cwd=root, check=True)
        environment = {"PATH": os.environ["PATH"], "HOME": name, "TMPDIR": f"{name}/tmp"}
        script = '"$@" && chmod -R a-w tmp/out && "$@"'
        result = shell(script, *nobody, *COMMAND, "run", "e.toml", "--out", "tmp/out", cwd=root, env=environment)
        assert result.returncode == 0, result.stderr
        assert (root / "tmp/out/regret-1-bernoulli.png").exists()


def wait_for(condition):
    for _ in range(2400):
        if found := condition():
            return found
        time.sleep(0.05)
    pytest.fail("it never happened")


def living(group):
    """The command line of each process in the group."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, its_group = (folder / "stat").read_text().rpartition(")")[2].split()[:3]
            if int(its_group) == group and state != "Z":
                found[int(folder.name)] = (folder / "cmdline").read_text()
    return found


@pytest.fixture
def long_run():
    """A run that would take hours, and its two workers once they have loaded the kernels' compiler."""
    command = [*COMMAND, "run", *ARGUMENTS["run"], "--workers", "2", "--rounds", "1000000000"]

    def workers():
        found = [pid for pid, line in living(process.pid).items() if "LokyProcess" in line]
        return len(found) == 2 and all("llvmlite" in Path(f"/proc/{pid}/maps").read_text() for pid in found) and found

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            yield process, wait_for(workers)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_killed_run_leaves_no_worker_and_no_lock(long_run, command):
    process, _ = long_run
    assert command("run", *ARGUMENTS["run"])[0] == 2
    process.kill()
    wait_for(lambda: not living(process.pid))
    assert command("run", *ARGUMENTS["run"])[0] == 0


def test_a_killed_worker_is_no_verdict(long_run):
    process, workers = long_run
    os.kill(workers[0], signal.SIGKILL)
    assert "a worker process died" in process.communicate()[1]
    assert process.returncode == 4


def write(path):
    with replacing(path) as scratch:
        scratch.write_text("{}")


def test_reproductions_are_private_and_the_newest_stay():
    saved = []
    for age in range(KEPT + 3):
        saved.append(Path(save_privately(write)))
        os.utime(saved[-1], (age, age))
    assert set(saved[0].parent.iterdir()) == set(saved[3:])
    assert [stat.S_IMODE(path.stat().st_mode) for path in (saved[-1], saved[-1].parent)] == [0o600, 0o700]


def test_parallel_checks_save_apart():
    with ThreadPoolExecutor(8) as pool:
        saved = set(pool.map(save_privately, [write] * 3 * KEPT))
    assert len(saved) == 3 * KEPT
    assert len(os.listdir(Path(save_privately(write)).parent)) == KEPT


@pytest.mark.parametrize("taken", ["touch $1", "mkdir -m 777 $1", "ln -s other $1", "mkdir -m 700 $1; chown 65534 $1"])
def test_a_name_that_was_taken_first_is_left_alone(taken):
    usual = Path(f"cvxbandits-{os.geteuid()}")
    if shell(f"mkdir -m 700 other; {taken}", usual).returncode:
        pytest.skip("only root can give a folder away")
    (folder,) = {Path(save_privately(write)).parent for _ in range(2)}
    assert folder.name.startswith(f"{usual}-")
    assert not list(usual.glob("*"))


def test_a_group_s_temporary_directory_gets_one_folder(tmp_path):
    tmp_path.chmod(0o2770)
    assert len({Path(save_privately(write)).parent for _ in range(2)}) == 1


def test_nothing_is_saved_where_no_folder_is_private(monkeypatch):
    make = os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode: (make(path), os.chmod(path, 0o777)))
    with pytest.raises(InputError, match="cannot hold a private folder"):
        save_privately(write)
    assert not list(Path().glob("cvxbandits-*-*"))


def test_no_temporary_directory_is_an_error_of_ours(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "missing")
    with pytest.raises(InputError, match="temporary directory"):
        save_privately(write)


def test_the_verdict_outlives_its_reproduction(command, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", full)
    status, output, _ = command("check", FAULTY, "--json")
    assert (status, json.loads(output)["reproduction"]) == (1, None)
    assert "No reproduction was saved" in output
    assert command("check", FAULTY, "--reproduction", "asked.jsonl")[0] == 4


def test_a_terminal_is_told_once_about_compiling(tmp_path):
    code = "import sys; sys.stderr.isatty = lambda: True; import cvxbandits as cb\n"
    code += "cb.solve(cb.Step([0, 1], cb.Shannon()), 'fast')"
    run = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "capture_output": True, "text": True, "check": True}
    said = [subprocess.run([sys.executable, "-c", code], **run).stderr.count("compiling") for _ in range(2)]
    assert said == [1, 0]
