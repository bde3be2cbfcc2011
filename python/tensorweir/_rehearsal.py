"""Running an iterator ahead in a forked process, where nothing that it does reaches the job."""

from __future__ import annotations

import ctypes
import faulthandler
import fcntl
import mmap
import os
import pickle
import random
import resource
import signal
import stat
import sys
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn

# An iterator that waits for other ranks, or for a thread, waits for ever in a child.
TIMEOUT_SECONDS = 5.0
_STEPS_PER_MESSAGE = 64
_CHANGING_EVENTS = ("os.", "shutil.", "socket.", "sqlite3.connect", "subprocess.")
_READING_EVENTS = ("os.listdir", "os.scandir", "os.walk", "os.putenv", "socket.gethostname")


class Rehearsal(Iterator[object]):
    """What `steps` would yield from now on. It raises `ChildProcessError` if that cannot be told without a
    side effect. This needs Linux, and dropping it ends the child."""

    def __init__(self, steps: Iterator[object], prepare: Callable[[], object]) -> None:
        self._receiver, sender = Pipe(duplex=False)
        self._steps: deque[object] = deque()
        self._has_ended = False
        python_state = random.getstate()
        with warnings.catch_warnings():
            # Forking beside threads is what a loader's workers do too.
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child == 0:
            _run(steps, sender, python_state, prepare)
        sender.close()
        weakref.finalize(self, _end, child, os.getpid())

    def __next__(self) -> object:
        if not self._steps and not self._has_ended:
            try:
                if not self._receiver.poll(TIMEOUT_SECONDS):
                    raise EOFError
                self._steps.extend(pickle.loads(self._receiver.recv_bytes()))
            except EOFError:
                raise ChildProcessError("it does not run by itself in a forked process") from None
            self._has_ended = not self._steps
        if self._has_ended:
            raise StopIteration
        return self._steps.popleft()


def _end(child: int, parent: int) -> None:
    if os.getpid() == parent:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _run(
    steps: Iterator[object], sender: Connection, python_state: tuple[Any, ...], prepare: Callable[[], object]
) -> NoReturn:
    try:
        # `random` seeds itself afresh in a child.
        random.setstate(python_state)
        prepare()
        _cut_off(sender.fileno())
        while True:
            some = list(islice(steps, _STEPS_PER_MESSAGE))
            # Not by the pipe's own pickler, which would hand tensors over in shared memory.
            sender.send_bytes(pickle.dumps(some))
            if not some:
                break
    finally:
        os._exit(0)


def _cut_off(kept_descriptor: int) -> None:
    """Takes away all that a child shares with its parent. Using any of it then ends the child."""
    # The job's handlers, such as one that saves a checkpoint on SIGTERM, are not for this process.
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    faulthandler.disable()
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    nothing = os.open(os.devnull, os.O_RDWR)
    for entry in list(Path("/proc/self/fd").iterdir()):
        if int(entry.name) not in (kept_descriptor, nothing) and entry.exists():
            os.dup2(_own_copy(entry) or nothing, int(entry.name))

    protect = ctypes.CDLL(None).mprotect
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, rights = line.split()[:2]
        if rights == b"rw-s":
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            protect(ctypes.c_size_t(start), ctypes.c_size_t(end - start), mmap.PROT_READ)

    sys.addaudithook(_refuse_changes)


def _own_copy(entry: Path) -> int | None:
    """A file that is being read, with a position of its own."""
    descriptor = int(entry.name)
    is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    if not (is_read_only and stat.S_ISREG(os.fstat(descriptor).st_mode)):
        return None
    copy = os.open(entry, os.O_RDONLY)
    os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return copy


def _refuse_changes(event: str, arguments: tuple[Any, ...]) -> None:
    writes = event == "open" and arguments[2] & os.O_ACCMODE != os.O_RDONLY
    if writes or (event.startswith(_CHANGING_EVENTS) and event not in _READING_EVENTS):
        os._exit(0)
