"""Times the engines on one model. Each has a process of its own, and they take turns."""

import re
import signal
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import exported
import peers

TURN_SECONDS = 0.4


@dataclass
class Timing:
    turns: list[float] = field(default_factory=list)
    mode: str = ""
    failure: str = ""

    @property
    def seconds(self) -> float:
        return statistics.median(self.turns)


def run_ours(weir: str, folder: Path, batch: int, runs: int) -> float:
    """The median seconds of `runs` runs, after a first that does not count."""
    command = [*exported.command(weir, folder, batch), "--repeat", str(runs + 1)]
    done = subprocess.run(command, capture_output=True, text=True)
    found = re.search(r"median ([\d.]+) ms", done.stdout + done.stderr)
    if done.returncode or not found:
        sys.exit(f"weir failed on {folder.name}, batch {batch}: {done.stderr}")
    agrees, detail = exported.compare(folder, batch)
    if not agrees:
        sys.exit(f"weir's result for {folder.name}, batch {batch}, is wrong: {detail}")
    return float(found[1]) / 1e3


class PeerProcess:
    """A peer that keeps its model loaded. It is stopped between turns, as its idle threads may spin."""

    def __init__(self, engine: str, folder: Path, batch: int, stack: ExitStack) -> None:
        self.engine, self.folder, self.batch, self.timing = engine, folder, batch, Timing()
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [sys.executable, peers.__file__, engine, str(folder), str(batch)]
        pipe = subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=self.log)
        )
        stack.callback(self.process.kill)

    def fail(self, failure: str, detail: str) -> None:
        self.timing.failure = failure
        print(f"{self.folder.name}, batch {self.batch}, {self.engine}: {failure}: {detail}", file=sys.stderr)

    def answer(self) -> str:
        """The next line, or nothing if the process has ended."""
        assert self.process.stdout
        line = self.process.stdout.readline().decode().strip()
        self.process.send_signal(signal.SIGSTOP)
        if not line:
            self.log.seek(0)
            self.fail("cannot run", self.log.read().strip()[-500:])
        return line

    def take_turn(self) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{TURN_SECONDS}\n".encode())
        self.process.send_signal(signal.SIGCONT)
        if line := self.answer():
            seconds, _, self.timing.mode = line.partition(" ")
            self.timing.turns.append(float(seconds))
            agrees, detail = exported.compare(self.folder, self.batch)
            if not agrees:
                self.fail("wrong result", detail)


def measure(weir: str, folder: Path, batch: int, engines: list[str], rounds: int) -> dict[str, Timing]:
    timings = {engine: Timing() for engine in engines}
    with ExitStack() as stack:
        processes = []
        for engine in (engine for engine in engines if engine != "weir"):
            conversion = exported.file(folder, peers.PEERS[engine].file, batch)
            if conversion.exists():
                processes.append(PeerProcess(engine, folder, batch, stack))
                timings[engine] = processes[-1].timing
            else:
                timings[engine].failure = "cannot convert"
                print(f"See {exported.failure(conversion)}", file=sys.stderr)
        for process in processes:
            process.answer()
        if "weir" in engines:
            runs = max(peers.FEWEST_RUNS, round(TURN_SECONDS / run_ours(weir, folder, batch, 1)))
        for _ in range(rounds):
            if "weir" in engines:
                timings["weir"].turns.append(run_ours(weir, folder, batch, runs))
            for process in processes:
                if not process.timing.failure:
                    process.take_turn()
    return timings
