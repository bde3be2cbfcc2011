"""What the run's processes share: the version of each file, and the record of what has happened."""

import multiprocessing
from collections import Counter
from typing import NamedTuple

from soak.files import KEYS, WRITTEN

# Not fork, since the origin's threads are running by the time that the doors start.
PROCESSES = multiprocessing.get_context("spawn")
ABSENT = -1
# The checks that `--corrupt` must trip.
WRONG_BYTES = "wrong bytes"
LOST_WRITE = "lost write"

_INDEX = {key: index for index, key in enumerate(KEYS + WRITTEN)}


class Versions:
    """A version for each key, in shared memory. Clients see the origin's without passing its faults."""

    def __init__(self) -> None:
        self._numbers = PROCESSES.RawArray("q", [0] * len(KEYS) + [ABSENT] * len(WRITTEN))

    def __getitem__(self, key: str) -> int:
        return int(self._numbers[_INDEX[key]]) if key in _INDEX else ABSENT

    def __setitem__(self, key: str, version: int) -> None:
        self._numbers[_INDEX[key]] = version

    def snapshot(self) -> list[int]:
        return list(self._numbers[:])

    def changed_since(self, snapshot: list[int]) -> list[str]:
        return [key for key, index in _INDEX.items() if self._numbers[index] != snapshot[index]]


class Failure(NamedTuple):
    who: str
    kind: str
    detail: str

    def __str__(self) -> str:
        return ": ".join(self)


class Ledger:
    """Any process may add to it. Only the one that runs `collect` has `counts` and `failures`."""

    def __init__(self) -> None:
        self.at_origin = Versions()
        self.begun = Versions()
        self.counts: Counter[tuple[str, str]] = Counter()
        self.failures: list[Failure] = []
        self._entries = PROCESSES.SimpleQueue()

    def count(self, who: str, event: str, amount: int = 1) -> None:
        self._entries.put((who, event, amount))

    def fail(self, who: str, kind: str, detail: str) -> None:
        self._entries.put(Failure(who, kind, detail))

    def collect(self) -> None:
        """Returns after `finish`."""
        while (entry := self._entries.get()) is not None:
            if isinstance(entry, Failure):
                self.failures.append(entry)
            else:
                who, event, amount = entry
                self.counts[who, event] += amount

    def finish(self) -> None:
        self._entries.put(None)
