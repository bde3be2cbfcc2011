"""Real Valkey servers on loopback: alone, with TLS, or as a cluster."""

import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from processes import PATIENCE_SECONDS, eventually, find, free_address

SLOTS = 16384


def free_port() -> int:
    return int(free_address().split(":")[1])


def _encode(command: Sequence[object]) -> bytes:
    words = [word if isinstance(word, bytes) else str(word).encode() for word in command]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


def _decode(stream: BinaryIO) -> object:
    line = stream.readline()
    kind, rest = line[:1], line[1:-2]
    match kind:
        case b"+":
            return rest
        case b":":
            return int(rest)
        case b"$":
            return None if rest == b"-1" else stream.read(int(rest) + 2)[:-2]
        case b"*":
            return [_decode(stream) for _ in range(int(rest))]
    raise ConnectionError(f"Valkey said {line!r}")


class Valkey:
    """One server, which keeps its port when it is started again."""

    def __init__(self, folder: Path, options: Sequence[object], password: str | None, tls: bool) -> None:
        self.port, self._password = free_port(), password
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"redis://{self.address}"
        self._folder = folder / f"valkey-{self.port}"
        self._folder.mkdir()
        self._options = [*options, *(["--requirepass", password] if password else [])]
        self.tls_port = free_port() if tls else 0
        self._options += ["--tls-port", self.tls_port] if tls else []

    def start(self) -> None:
        log = self._folder / "log"
        command = [find("valkey-server"), "--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        with log.open("wb") as output:
            arguments = list(map(str, command + self._options))
            self.process = subprocess.Popen(arguments, cwd=self._folder, env={}, stdout=output, stderr=output)

        def is_ready() -> bool:
            assert self.process.poll() is None, f"Valkey ended early:\n{log.read_text()}"
            try:
                return bool(self.call("PING"))
            except OSError:
                return False

        eventually(is_ready, self.address)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def call(self, *command: object) -> Any:  # noqa: ANN401 (its shape depends on the command)
        return self.call_all([command])

    def call_all(self, commands: Sequence[Sequence[object]]) -> Any:  # noqa: ANN401
        """The reply to the last."""
        commands = [("AUTH", self._password), *commands] if self._password else commands
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECONDS) as connection:
            connection.sendall(b"".join(map(_encode, commands)))
            with connection.makefile("rb") as stream:
                return [_decode(stream) for _ in commands][-1]

    def blocks(self) -> list[bytes]:
        return sorted(self.call("KEYS", "weir:b:*"))

    def leases(self) -> list[bytes]:
        return sorted(self.call("KEYS", "weir:l:*"))


@contextmanager
def run_valkey(
    folder: Path, *options: object, password: str | None = None, tls: bool = False
) -> Iterator[Valkey]:
    server = Valkey(folder, options, password, tls)
    try:
        server.start()
        yield server
    finally:
        if hasattr(server, "process"):
            server.kill()


@contextmanager
def run_cluster(
    folder: Path, *options: object, password: str | None = None, tls: bool = False
) -> Iterator[list[Valkey]]:
    """Three primaries, with a third of the slots each."""
    with ExitStack() as stack:
        members: list[Valkey] = []
        buses: list[int] = []
        for index in range(3):
            buses.append(free_port())
            own = ["--cluster-enabled", "yes", "--cluster-port", buses[-1], "--cluster-node-timeout", 3000]
            own += ["--tls-cluster", "yes"] if tls else []
            member = stack.enter_context(run_valkey(folder, *own, *options, password=password, tls=tls))
            member.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            member.call("CLUSTER", "ADDSLOTSRANGE", SLOTS * index // 3, SLOTS * (index + 1) // 3 - 1)
            for earlier, bus in zip(members, buses, strict=False):
                member.call("CLUSTER", "MEET", "127.0.0.1", earlier.tls_port or earlier.port, bus)
            members.append(member)
        wait_until_whole(members)
        yield members


def wait_until_whole(members: Sequence[Valkey]) -> None:
    eventually(
        lambda: all(b"cluster_state:ok" in one.call("CLUSTER", "INFO") for one in members), "a cluster"
    )


def certify(folder: Path) -> tuple[Path, list[object]]:
    """A new CA's certificate, and the options of a server that it vouches for as 127.0.0.1."""
    folder.mkdir()

    def issue(name: str, *options: str) -> None:
        command = [find("openssl"), "req", "-x509", "-config", "/dev/null", "-nodes", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    issue("ca", "-addext", "basicConstraints=critical,CA:TRUE")
    issue("server", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    files = ["--tls-cert-file", folder / "server.pem", "--tls-key-file", folder / "server.key"]
    return folder / "ca.pem", [*files, "--tls-auth-clients", "no"]
