"""Telling what a PyTorch sampler will yield, without changing that, or any random generator.

A loader's order always comes from the sampler itself, at the moments when PyTorch asks. A forecast only feeds
a plan.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, cast

import torch
from torch.utils import data

from ._rehearsal import Rehearsal

# These draw from the global generator only before their first index, and keep no state but their `generator`.
_STOCK_SAMPLERS = (
    data.DistributedSampler,
    data.RandomSampler,
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
)


def forecast(sampler: Iterable[object], steps: Iterator[object]) -> Iterator[object] | None:
    """What `steps`, a new iterator of `sampler`, will probably yield. Another thread may read the result."""
    twin = _twin(sampler)
    if twin is not None:
        with torch.random.fork_rng(devices=[]):
            twin_steps = iter(twin)
            first = list(islice(twin_steps, 1))
        return chain(first, twin_steps)
    if sys.platform != "linux":
        return None
    # Any other sampler may change anything as it runs, such as a module's generator or its count for
    # resuming. Only a forked process has a copy of all that. It lacks the parent's OpenMP threads.
    return Rehearsal(steps, lambda: torch.set_num_threads(1))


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
