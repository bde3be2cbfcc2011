"""Telling what a PyTorch sampler will yield, without changing that, or any random generator.

A loader's order always comes from the sampler itself, at the moments when PyTorch asks. A forecast only feeds
a plan.
"""

from __future__ import annotations

import copy
import os
import pickle
import random
import signal
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn, cast

import torch
from torch.utils import data

# These draw from the global generator only before their first index, and keep no state but their `generator`.
_STOCK_SAMPLERS = (
    data.DistributedSampler,
    data.RandomSampler,
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
)
# A sampler that waits for other ranks, or for a thread, waits for ever in a child.
CHILD_TIMEOUT_SECONDS = 10.0
_STEPS_PER_MESSAGE = 64


def forecast(sampler: Iterable[object], steps: Iterator[object]) -> Iterator[object]:
    """What `steps`, a new iterator of `sampler`, will probably yield. The result may be read on another
    thread."""
    twin = _twin(sampler)
    if twin is not None:
        with torch.random.fork_rng(devices=[]):
            twin_steps = iter(twin)
            first = list(islice(twin_steps, 1))
        return chain(first, twin_steps)
    return _from_child(steps)


def _twin(sampler: Any) -> Iterable[object] | None:  # noqa: ANN401
    """A copy with a generator of its own, if the sampler is of a kind that holds no other state."""
    kind: object = type(sampler)
    if kind not in (data.BatchSampler, *_STOCK_SAMPLERS, list, tuple, range):
        return None
    twin = copy.copy(sampler)
    if kind is data.BatchSampler:
        twin.sampler = _twin(sampler.sampler)
        if twin.sampler is None:
            return None
    if getattr(sampler, "generator", None) is not None:
        twin.generator = torch.Generator(sampler.generator.device).set_state(sampler.generator.get_state())
    return cast("Iterable[object]", twin)


def _from_child(steps: Iterator[object]) -> Iterator[object]:
    """Any other sampler may change anything as it runs, such as a module's generator or its count for
    resuming. Only a forked process has a copy of all that."""
    receiver, sender = Pipe(duplex=False)
    python_state = random.getstate()
    with warnings.catch_warnings():
        # Forking beside threads is what a loader's workers do too.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        receiver.close()
        _run_ahead(steps, sender, python_state)
    sender.close()
    messages = _receive(receiver, child)
    # Begun here, so that dropping it ends the child even if nobody reads on.
    return chain(next(messages, []), chain.from_iterable(messages))


def _run_ahead(steps: Iterator[object], sender: Connection, python_state: tuple[object, ...]) -> NoReturn:
    try:
        # The job's handlers, such as one that saves a checkpoint on SIGTERM, are not for this process.
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        # The parent's OpenMP threads are not here, and `random` seeds itself afresh in a child.
        torch.set_num_threads(1)
        random.setstate(python_state)
        # Not by the pipe's own pickler, which would hand tensors over in shared memory.
        while some := [pickle.dumps(step) for step in islice(steps, _STEPS_PER_MESSAGE)]:
            sender.send(some)
    finally:
        os._exit(0)


def _receive(receiver: Connection, child: int) -> Iterator[list[object]]:
    parent = os.getpid()
    try:
        with closing(receiver), suppress(EOFError):
            while receiver.poll(CHILD_TIMEOUT_SECONDS):
                yield [pickle.loads(step) for step in receiver.recv()]
            raise TimeoutError(
                f"the sampler yields nothing within {CHILD_TIMEOUT_SECONDS:.0f} s in a forked process"
            )
    finally:
        if os.getpid() == parent:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
