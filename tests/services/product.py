"""Drives the `weir` binary. WEIR names it; the default is the debug build."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from processes import PATIENCE_SECONDS, eventually, free_address, serve

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("WEIR", ROOT / "target/debug/weir")).resolve()


@dataclass(frozen=True)
class Running:
    process: subprocess.Popen[bytes]
    address: str
    log: Path

    def wait_for(self, text: str) -> str:
        """All that has been printed, on stdout and stderr, once that holds `text`."""

        def printed() -> str | None:
            ended, output = self.process.poll() is not None, self.log.read_text()
            assert text in output or not ended, f"weir ended early:\n{output}"
            return output if text in output else None

        return eventually(printed, repr(text))


@dataclass(frozen=True)
class Weir:
    """Runs commands with `env` as their whole environment. Keyword arguments add to it."""

    folder: Path
    env: dict[str, str]

    def __post_init__(self) -> None:
        # So that a test finds neither the developer's nodes nor another test's.
        self.env.setdefault("XDG_RUNTIME_DIR", str(self.folder))

    def run(self, *args: object, **env: str) -> subprocess.CompletedProcess[bytes]:
        command = [str(BINARY), *map(str, args)]
        return subprocess.run(command, env=self.env | env, capture_output=True, timeout=2 * PATIENCE_SECONDS)

    def output(self, *args: object, **env: str) -> bytes:
        """The stdout of a command that must succeed."""
        done = self.run(*args, **env)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def failure(self, *args: object, **env: str) -> str:
        """The one line of a command that must fail."""
        done = self.run(*args, **env)
        assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1), done
        return done.stderr.decode()

    @contextmanager
    def start(self, *args: object, **env: str) -> Iterator[Running]:
        """Runs a command with its dashboard on a free port."""
        address, log = free_address(), self.folder / "weir.log"
        command = [BINARY, *args, "--listen", address]
        with serve(command, ready_url=f"http://{address}/healthz", log=log, env=self.env | env) as process:
            yield Running(process, address, log)
