"""A cluster on this machine, started with the blocks of docs/scale-out.md. The tests use it too."""

import os
import re
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parents[1] / "docs/scale-out.md"
BLOCKS = dict(re.findall(r"```\w+\n# ([^\n]+)\n(.*?)```", PAGE.read_text(), re.DOTALL))
_DEBIAN = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
PATH = os.pathsep.join(map(str, [Path(sys.executable).parent, *_DEBIAN, os.environ["PATH"]]))


def free_ports() -> Iterator[int]:
    """Below those that the system hands out, so none is taken before its server has started."""
    for port in range(10_000 + os.getpid() % 2_000 * 10, 32_768):
        with suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port


class Cluster:
    """Its checkouts share PostgreSQL, Redis and the lake, and nothing else."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack, self.lake = folder, stack, folder / "lake"
        self.lake.mkdir()
        self.ports = dict(zip(("5432", "6379", "3000"), free_ports(), strict=False))
        self.passwords = {f"{name}_PASSWORD": secrets.token_hex() for name in ("POSTGRES", "REDIS")}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("DAGSTER", "CELERY"))}
        self.environment = {**inherited, **self.passwords, "PATH": PATH}
        exported = subprocess.check_output(
            ["bash", "-c", f"{self.block('variables')}env"], env=self.environment, text=True
        )
        self.urls = dict(re.findall(r"^(SQUER_\w+_URL)=(.*)$", exported, re.MULTILINE))

    def block(self, name: str) -> str:
        """The page's commands, with free ports and this cluster's lake."""
        text = re.sub("|".join(self.ports), lambda usual: str(self.ports[usual[0]]), BLOCKS[name])
        return text.replace("/mnt/shared/lake", shlex.quote(str(self.lake)))

    def start(
        self, commands: str, folder: Path, is_ready: Callable[[str], bool], **options: Any
    ) -> Callable[[], subprocess.Popen[bytes]]:
        """Start a process group. Returns the function that waits until it is ready."""
        log = self.folder / f"{folder.name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                ["bash", "-ec", re.sub(r"(?m)^(?=.*\n\Z)", "exec ", commands)],
                cwd=folder,
                env=self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )
        self.stack.callback(_stop, process)

        def wait() -> subprocess.Popen[bytes]:
            deadline = time.monotonic() + 120
            while not is_ready(log.read_text()):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{commands}did not start:\n{log.read_text()}")
                time.sleep(0.1)
            return process

        return wait

    def start_servers(self) -> None:
        data, queue = self.folder / "postgres", self.folder / "redis"
        data.mkdir()
        queue.mkdir()
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses root
        if user:
            self.folder.chmod(0o711)
            shutil.chown(data, **user)
        postgres = self.start(
            self.block("PostgreSQL"), data, lambda log: "to accept" in log, **user
        )
        self.start(self.block("Redis"), queue, lambda log: "to accept" in log)()
        postgres()

    def checkout(self, name: str) -> Path:
        """One machine's project folder, with no suites yet."""
        root = self.folder / name
        (root / "datasets").mkdir(parents=True)
        (root / "dagster.yaml").write_text(self.block("dagster.yaml"))
        (root / ".env").write_text("".join(f"{key}={url}\n" for key, url in self.urls.items()))
        subprocess.run(["bash", "-ec", self.block("lake")], cwd=root, check=True)
        return root

    def start_ui(self, root: Path) -> Callable[[], subprocess.Popen[bytes]]:
        def is_listening(_: str) -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.ports["3000"])) == 0

        return self.start(self.block("UI"), root, is_listening)

    def start_worker(self, root: Path, jobs: int) -> Callable[[], subprocess.Popen[bytes]]:
        commands = re.sub(r"--jobs \d+", f"--jobs {jobs}", self.block("worker"))
        return self.start(commands, root, lambda log: "is ready" in log)


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        # PostgreSQL has children outside its group and shared memory, so it must end by itself.
        is_postgres = "exec postgres" in str(process.args)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGQUIT if is_postgres else signal.SIGKILL)
        process.wait()


@contextmanager
def local_cluster() -> Iterator[Cluster]:
    """The servers. All that is started on them is stopped at the end."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        cluster = Cluster(Path(scratch).resolve(), stack)
        cluster.start_servers()
        yield cluster
