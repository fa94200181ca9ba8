"""What the benchmarks share: the mock server, the peers' environments, and a stopwatch."""

import compileall
import json
import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[1] / "shared"
SQUER = Path(sys.executable).with_name("squer")
PEERS = {
    "deepeval": ["deepeval==4.3.1"],
    "lm-eval": ["lm-eval[api]==0.4.13"],
    "inspect": ["inspect-ai==0.3.299", "openai"],
}
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "YES",
    "OPENAI_API_KEY": "none",
}

# pip compiles what it installs, the peers too, but not an editable install.
compileall.compile_dir(HERE.parent / "squer_assets", quiet=1)


class Timing(NamedTuple):
    seconds: float
    megabytes: float


def peer_bin(name: str) -> Path:
    """The peer's own virtual environment, which is installed on first use."""
    home = HERE / ".venvs" / name
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "-q", *PEERS[name]], check=True)
        (home / "ready").touch()
    return home / "bin"


def timed(command: Sequence[Any], folder: Path, **environment: str) -> Timing:
    """The whole process: its wall time and its peak memory."""
    with (folder / "log.txt").open("w") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | OFFLINE | environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{command} failed:\n{(folder / 'log.txt').read_text()[-2000:]}")
    return Timing(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


@contextmanager
def mock_server(*options: str) -> Iterator[str]:
    command = [sys.executable, str(SHARED / "tools/mock_llm.py"), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def mock_stats(url: str) -> dict[str, float]:
    with urllib.request.urlopen(url.replace("/v1", "/stats")) as reply:
        return dict(json.load(reply))
