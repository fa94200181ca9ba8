"""Run generated Python under bubblewrap: no network, no home, and limits of time and memory."""

import json
import os
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from contextlib import suppress

from squer_assets.errors import SquerError

# It reports on a copy of standard output, and says the token only if the tests ran to their end.
# So code that exits early, with whatever status, has not passed.
_RUNNER = """
import json, os, resource, signal, sys
def main():
    job, report, null = json.load(sys.stdin), os.dup(1), os.open(os.devnull, os.O_RDWR)
    os.write(report, b"started\\n")
    for stream in 0, 1, 2:
        os.dup2(null, stream)
    sys.path += job["packages"]
    for name, limit in job["limits"].items():
        if sys.platform == "linux" or name != "RLIMIT_AS":
            resource.setrlimit(getattr(resource, name), (limit, limit))
    signal.setitimer(signal.ITIMER_PROF, job["seconds"])
    try:
        try:
            program = compile(job["programs"][0], "answer.py", "exec")
        except SyntaxError:
            program = compile(job["programs"][-1], "answer.py", "exec")
        space = sys.modules["answer"] = type(sys)("answer")
        exec(program, vars(space))
        exec(compile(job["tests"], "tests.py", "exec"), vars(space))
        outcome = job["token"]
    except BaseException as error:
        outcome = f"{type(error).__name__}: {error}"[:200]
    os.write(report, outcome.encode(errors="replace"))
    os._exit(0)
main()
"""
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
_SCRATCH_BYTES = 64 * 2**20
_WAITING = 10  # the limit by the clock, in multiples of that on processor time


def _bubblewrap() -> list[str]:
    if not (bwrap := shutil.which("bwrap")):
        raise SquerError("bubblewrap is not installed")
    command = [bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev"]
    command += ["--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp"]
    system = ["/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache"]
    python = [f"{sys.base_prefix}/{folder}" for folder in ("bin", "lib", "lib64")]
    for path in (*system, *python, *site.getsitepackages(), os.path.realpath(sys.executable)):
        command += ["--ro-bind-try", path, path]
    return [*command, "--remount-ro", "/", "--remount-ro", "/dev", "--chdir", "/tmp"]


def run_tests(
    programs: list[str], tests: str, seconds: float, megabytes: int, *, sandboxed: bool
) -> str | None:
    """Why the first of `programs` that compiles fails its tests, or None if it passes them."""
    limits = {"RLIMIT_AS": megabytes * 2**20, "RLIMIT_FSIZE": _SCRATCH_BYTES, "RLIMIT_CORE": 0}
    limits |= {"RLIMIT_NPROC": 256} if sandboxed else {}
    token = secrets.token_hex()
    job: dict[str, object] = {
        "programs": programs,
        "tests": tests,
        "token": token,
        "limits": limits,
    }
    job |= {"seconds": seconds, "packages": site.getsitepackages()}
    python = [os.path.realpath(sys.executable), "-S", "-P", "-B", "-c", _RUNNER]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as report:
        process = subprocess.Popen(
            [*_bubblewrap(), *python] if sandboxed else python,
            stdin=subprocess.PIPE,
            stdout=report,
            stderr=report,
            cwd=folder,
            env=_ENVIRONMENT,
            start_new_session=True,
        )
        try:
            process.communicate(json.dumps(job).encode(), seconds * _WAITING)
        except subprocess.TimeoutExpired:
            return f"it did not end in {seconds * _WAITING:g} s"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        report.seek(0)
        before, started, outcome = report.read(4096).decode(errors="replace").partition("started\n")
    if not started:
        raise SquerError(f"the sandbox did not start: {before.strip()}")
    if process.returncode in (-signal.SIGPROF, 128 + signal.SIGPROF):
        return f"it ran over {seconds:g} s"
    return None if outcome == token else outcome or "it exited before the tests ended"
