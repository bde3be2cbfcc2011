"""What the clients of all doors have in common: their loop, and the checks of reads and writes."""

import ctypes
import errno
import random
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO

from soak.files import WRITTEN, content, find_version, is_same, pick_hot_key, written_key
from soak.ledger import ABSENT, LOST_WRITE, PROCESSES, WRONG_BYTES, Ledger
from soak.node import Doors

REFUSED = "refused or broken off"
BYTES_CHECKED = "bytes checked"
WRITES_CHECKED = "writes checked at the origin"
READ_LENGTHS = [4 << 10, 100_000, 1 << 20]


class Refused(Exception):
    """The node gave up on the origin, and said so."""


def _flag() -> ctypes.c_bool:
    return PROCESSES.RawValue(ctypes.c_bool)


@dataclass(frozen=True)
class Context:
    node: Doors
    ledger: Ledger
    # Flags and not events, whose lock a process that dies would take with it.
    is_paused: ctypes.c_bool = field(default_factory=_flag)
    is_over: ctypes.c_bool = field(default_factory=_flag)


class Client:
    """One thread's use of one door. Its actions are methods that check all that they are sent."""

    def __init__(self, context: Context, door: str, index: int) -> None:
        self.context, self.door, self.index = context, door, index
        self.ledger = context.ledger

    def run(self, mix: Mapping[str, int], pause_seconds: float) -> None:
        # A shuffled deck and not dice, so that even a short run has every action.
        deck: list[str] = []
        while self.sleep(pause_seconds):
            if self.context.is_paused.value:
                self.sleep(0.1)
                continue
            deck = deck or random.sample(list(mix), sum(mix.values()), counts=list(mix.values()))
            self._attempt(deck.pop())
        self.close()

    def is_refusal(self, error: Exception) -> bool:
        """Whether the origin's faults can explain it."""
        return isinstance(error, Refused) or (isinstance(error, OSError) and error.errno == errno.EIO)

    def close(self) -> None:
        """Lets go of what it keeps between actions. It may be used again."""

    def sleep(self, seconds: float) -> bool:
        """Whether the run goes on."""
        deadline = time.monotonic() + seconds
        while not self.context.is_over.value and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.5))
        return not self.context.is_over.value

    def count(self, event: str, amount: int = 1) -> None:
        self.ledger.count(self.door, event, amount)

    def pick_key(self) -> str:
        """Now and then a file that another door writes. A mount shows its own files half written."""
        if random.random() < 0.05:
            others = [key for key in WRITTEN if key.startswith("written/") and self.door not in key]
            if existing := [key for key in others if self.ledger.at_origin[key] != ABSENT]:
                return random.choice(existing)
        return pick_hot_key()

    def begin_write(self, kind: str = "written") -> tuple[str, int]:
        """This client's key, and its next version, which the origin will now accept."""
        key = written_key(kind, self.door, self.index)
        self.ledger.begun[key] += 1
        return key, self.ledger.begun[key]

    def check_acknowledged(self, key: str, version: int) -> None:
        self.count(WRITES_CHECKED)
        if (found := self.ledger.at_origin[key]) != version:
            self.ledger.fail(self.door, LOST_WRITE, f"the origin has {key} v{found}, not v{version}")

    def check_bytes(self, what: str, got: bytes, expected: memoryview) -> None:
        self.count(BYTES_CHECKED, len(got))
        if not is_same(got, expected):
            at = next((i for i, (a, b) in enumerate(zip(got, expected, strict=False)) if a != b), None)
            fault = f"{len(got)} bytes, not {len(expected)}" if at is None else f"a wrong byte at {at}"
            self.ledger.fail(self.door, WRONG_BYTES, f"{what}: {fault}")

    def check_one_version(self, key: str, got: bytes, part: slice = slice(None)) -> None:
        """For a read that does not tell its version."""
        self.count(BYTES_CHECKED, len(got))
        if find_version(key, self.ledger.at_origin[key], got, part) is None:
            self.ledger.fail(self.door, WRONG_BYTES, f"no version of {key} {part} is these {len(got)} bytes")

    def check_open_file(self, key: str, file: IO[bytes], parts: int, pause_seconds: float = 0) -> None:
        """Reads `parts` ranges, or all if that is 0. They and the file's size must fit one version."""
        size = file.seek(0, 2)
        versions = [v for v in range(self.ledger.at_origin[key] + 1) if len(content(key, v)) == size]
        if not versions:
            raise ValueError(f"no version of {key} has {size} bytes")
        ranges = [(random.randrange(size), random.choice(READ_LENGTHS)) for _ in range(parts)]
        for start, length in ranges or [(0, size + 1)]:
            self.sleep(pause_seconds)
            file.seek(start)
            try:
                got = file.read(length)
            except OSError as error:
                # Only a file that has really been replaced may be called stale.
                if error.errno != errno.ESTALE or versions == [self.ledger.at_origin[key]]:
                    raise
                self.count("told to open again")
                return
            part = slice(start, start + length)
            # Two versions may have the same size. Then the bytes tell which this is.
            versions = [v for v in versions if is_same(got, content(key, v)[part])] or versions
            self.check_bytes(f"{key} v{versions[-1]} {part}", got, content(key, versions[-1])[part])

    def _attempt(self, action: str) -> None:
        before = self.ledger.at_origin.snapshot()
        try:
            getattr(self, action)()
        except Exception as error:
            if self.is_refusal(error) or self._was_overtaken(error, before):
                self.count(REFUSED)
            else:
                self.ledger.fail(self.door, action, traceback.format_exc())
            self.close()
        else:
            self.count(action)

    def _was_overtaken(self, error: Exception, before: list[int]) -> bool:
        """An open or a read gives up if someone else overwrites its file during each of its few attempts."""
        if not isinstance(error, OSError) or error.errno != errno.ESTALE:
            return False
        changed = self.ledger.at_origin.changed_since(before)
        return any(key in str(error) and self.door not in key for key in changed)
