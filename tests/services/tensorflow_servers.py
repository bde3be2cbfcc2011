"""Stock TensorFlow servers, and their clients, in a network namespace that has only loopback.

TensorFlow's servers listen on every interface and run whatever they are sent, so they never run outside.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from processes import PATIENCE_SECONDS, eventually, find

READY = "The server is ready."
LONGEST_SECONDS = 3 * PATIENCE_SECONDS


class Program:
    """Python source that runs in the namespace with `tf` imported. It can be started again once ended."""

    def __init__(self, namespace: "Namespace", source: str, log: Path) -> None:
        self._namespace, self._source, self.log = namespace, textwrap.dedent(source), log
        self.pid: int | None = None
        self._exit_code: int | None = None

    def start(self) -> None:
        assert self.pid is None, "the program is still running"
        self.log.write_bytes(b"")
        self.pid = self._namespace.ask("start", self._source, str(self.log))

    def is_running(self) -> bool:
        if self.pid is not None:
            self._exit_code = self._namespace.ask("poll", self.pid)
            if self._exit_code is not None:
                self.pid = None
        return self.pid is not None

    def wait_for(self, text: str) -> str:
        """All that has been printed, on stdout and stderr, once that holds `text`."""

        def printed() -> str | None:
            running, output = self.is_running(), self.log.read_text()
            assert text in output or running, f"TensorFlow ended early:\n{output}"
            return output if text in output else None

        return eventually(printed, repr(text))

    def output(self) -> str:
        """All that the program printed, once it has ended well."""
        eventually(lambda: not self.is_running(), "a TensorFlow program to end")
        assert self._exit_code == 0, self.log.read_text()
        return self.log.read_text()

    def signal(self, number: int) -> None:
        assert self.pid is not None, "the program is not running"
        os.kill(self.pid, number)

    def freeze(self) -> None:
        """Stops every thread, and leaves the connections open, until SIGCONT."""
        self.signal(signal.SIGSTOP)
        threads = Path(f"/proc/{self.pid}/task")
        eventually(lambda: all(") T " in stat.read_text() for stat in threads.glob("*/stat")), "a freeze")

    def kill(self) -> None:
        if self.is_running():
            self.signal(signal.SIGKILL)
            eventually(lambda: not self.is_running(), "a TensorFlow program to die")


class Server(Program):
    """A server that keeps its address when it is started again."""

    def __init__(self, namespace: "Namespace", address: str, expression: str, log: Path) -> None:
        super().__init__(namespace, f"server = {expression}\nprint({READY!r})\nserver.join()", log)
        self.address = address

    def start(self) -> None:
        super().start()
        self.wait_for(READY)


class Namespace:
    """Makes servers, which `start` starts, and runs their clients."""

    def __init__(self, launcher: subprocess.Popen[str], folder: Path) -> None:
        self._launcher, self._folder = launcher, folder
        self._programs: list[Program] = []
        # Nothing else listens here, and outgoing connections get higher ports.
        self._ports = itertools.count(20000)

    def ask(self, *request: object) -> int | None:
        requests, answers = self._launcher.stdin, self._launcher.stdout
        assert requests is not None
        assert answers is not None
        print(json.dumps(request), file=requests, flush=True)
        line = answers.readline()
        assert line, f"the launcher ended early:\n{(self._folder / 'launcher.log').read_text()}"
        answer: int | None = json.loads(line)
        return answer

    def free_address(self) -> str:
        return f"127.0.0.1:{next(self._ports)}"

    def python(self, source: str) -> Program:
        """Starts a program, in which `tf` is TensorFlow."""
        program = Program(self, source, self._folder / f"program-{next(self._ports)}.log")
        self._programs.append(program)
        program.start()
        return program

    def server(self, address: str, expression: str) -> Server:
        """The server that a Python expression starts."""
        server = Server(self, address, expression, self._folder / f"server-{next(self._ports)}.log")
        self._programs.append(server)
        return server

    def worker(self, cluster: Mapping[str, Sequence[str]], index: int, job: str = "worker") -> Server:
        """One task of a cluster, as a `tf.distribute.Server`."""
        expression = f"tf.distribute.Server({dict(cluster)!r}, job_name={job!r}, task_index={index})"
        return self.server(cluster[job][index], expression)

    def workers(self, count: int) -> list[Server]:
        """The tasks of a cluster whose one job is `worker`."""
        cluster = {"worker": [self.free_address() for _ in range(count)]}
        return [self.worker(cluster, index) for index in range(count)]

    def dispatcher(self, **config: object) -> Server:
        """A dispatcher of the tf.data service. `config` goes to its `DispatcherConfig`."""
        return self._data_server("DispatchServer", "DispatcherConfig", config)

    def data_worker(self, dispatcher: Server, **config: object) -> Server:
        """A worker of the tf.data service. `config` goes to its `WorkerConfig`."""
        own = {"dispatcher_address": dispatcher.address, "worker_address": "127.0.0.1:%port%"}
        return self._data_server("WorkerServer", "WorkerConfig", own | config)

    def _data_server(self, kind: str, config_kind: str, config: Mapping[str, object]) -> Server:
        address, service = self.free_address(), "tf.data.experimental.service"
        config = {"port": int(address.split(":")[1]), "protocol": "grpc", **config}
        return self.server(address, f"{service}.{kind}({service}.{config_kind}(**{config!r}))")

    def command(self, *command: object) -> list[str]:
        """What runs `command` inside the namespace."""
        user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        return [find("nsenter"), f"--target={self._launcher.pid}", "--net", *user, *map(str, command)]

    def run(self, *command: object, **env: str) -> str:
        """The stdout of a command that must succeed, with `env` as its whole environment."""
        done = subprocess.run(
            self.command(*command), env=env, capture_output=True, text=True, timeout=LONGEST_SECONDS
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextmanager
    def start(self, *command: object, **env: str) -> Iterator[subprocess.Popen[str]]:
        """Runs a command until the end of the block, with pipes to its stdin and from its stdout.

        One that hangs is killed, so that reads from its pipe end.
        """
        pipe = subprocess.PIPE
        with subprocess.Popen(self.command(*command), env=env, stdin=pipe, stdout=pipe, text=True) as process:
            watchdog = threading.Timer(LONGEST_SECONDS, process.kill)
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
                process.kill()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Kills the servers and programs that were made in the block."""
        earlier = len(self._programs)
        try:
            yield
        finally:
            while len(self._programs) > earlier:
                self._programs.pop().kill()


@contextmanager
def run_namespace(folder: Path, python: str = sys.executable) -> Iterator[Namespace]:
    user = ["--map-root-user"] if os.geteuid() else []
    script = Path(__file__).with_name("tensorflow_launcher.py")
    command = [find("unshare"), "--net", *user, python, "-u", str(script)]
    env = {"HOME": str(folder), "TF_CPP_MIN_LOG_LEVEL": "2", "NO_GCE_CHECK": "true"}
    # TensorFlow turns oneDNN on by the CPU's model. The op fixtures hold its results, and NCHW needs it.
    env["TF_ENABLE_ONEDNN_OPTS"] = "1"
    pipe = subprocess.PIPE
    with (
        (folder / "launcher.log").open("wb") as log,
        subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=log, text=True) as launcher,
    ):
        namespace = Namespace(launcher, folder)
        # Once a program has run, the launcher is in its namespace, and clients may follow it there.
        namespace.python("pass").output()
        yield namespace
