"""Telling what a PyTorch sampler will yield, without changing that, or any random generator.

A loader's order always comes from the sampler itself, at the moments when PyTorch asks. A forecast only feeds a plan.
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
from typing import NoReturn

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
    """What `steps`, a new iterator of `sampler`, will probably yield. The result may be read on another thread."""
    twin = _twin(sampler)
    if twin is not None:
        with torch.random.fork_rng(devices=[]):
            twin_steps = iter(twin)
            first = list(islice(twin_steps, 1))
        return chain(first, twin_steps)
    return _from_child(steps)


def _twin(sampler: object) -> Iterable[object] | None:
    """A copy with a generator of its own, if the sampler is of a kind that is known to hold no other state."""
    if type(sampler) in (list, tuple, range):
        return copy.copy(sampler)  # type: ignore[return-value]
    if type(sampler) is data.BatchSampler:
        inner = _twin(sampler.sampler)
        return None if inner is None else data.BatchSampler(inner, sampler.batch_size, sampler.drop_last)  # type: ignore[no-any-return]
    if type(sampler) not in _STOCK_SAMPLERS:
        return None
    twin = copy.copy(sampler)
    generator = getattr(sampler, "generator", None)
    if generator is not None:
        twin.generator = torch.Generator(generator.device).set_state(generator.get_state())  # type: ignore[attr-defined]
    return twin  # type: ignore[return-value]


def _from_child(steps: Iterator[object]) -> Iterator[object]:
    """Any other sampler may change anything as it runs, such as a module's generator or its count for resuming.
    Only a forked process has a copy of all that."""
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
            raise TimeoutError(f"the sampler yields nothing within {CHILD_TIMEOUT_SECONDS:.0f} s in a forked process")
    finally:
        if os.getpid() == parent:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
