"""Times a loop from inside its loader."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sized
from time import perf_counter
from typing import Any, Generic, SupportsFloat, TypeVar, cast

from ._sender import LOG, Target, sender_for

T = TypeVar("T")

_latest_target: Target | None = None


def watch(
    loader: Iterable[T], *, address: str | None = None, token: str | None = None, workers: int | None = None
) -> Watched[T]:
    """Wraps `loader`, so that each pass over it reports its steps.

    `address` is the dashboard's `HOST:PORT`, by default `WEIR_LISTEN` or else `127.0.0.1:7420`. `token` is
    by default `WEIR_TOKEN`. `workers` is how many readers work ahead of the loop, 0 if it reads for itself;
    by default it is the loader's `num_workers`, if it has that.
    """
    global _latest_target
    _latest_target = target = Target.resolve(address, token)
    return Watched(loader, target, workers)


def report(**values: SupportsFloat) -> None:
    """Shows the latest of each value, such as `loss=0.3`, on the dashboard that `watch` was last given.

    What is not a number is left out.
    """
    sender = sender_for(_latest_target or Target.resolve(None, None))
    for name, value in values.items():
        try:
            number = float(value)
        except Exception:  # Each tensor library has its own error for "not a scalar".
            LOG.debug("%s is not a number", name)
            continue
        # JSON cannot spell NaN, yet a loss that diverged must not go on showing its last good value.
        sender.value(name, number if math.isfinite(number) else None)


class Watched(Generic[T]):
    """A loader whose passes are timed. Its length and attributes are the loader's own."""

    def __init__(self, loader: Iterable[T], target: Target, workers: int | None) -> None:
        self._loader = loader
        self._target = target
        self._workers = workers
        # Starting a pass and finding its end are waits too. They count towards the next step.
        self._waited = 0.0

    def __iter__(self) -> Iterator[T]:
        start = perf_counter()
        batches = iter(self._loader)
        self._waited += perf_counter() - start
        workers = self._count_workers()
        if workers is not None:
            sender_for(self._target).fact("workers", workers)
        return _Pass(self, batches)

    def __len__(self) -> int:
        return len(cast(Sized, self._loader))

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        # Copying and unpickling look for special methods before there is a loader.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def _count_workers(self) -> int | None:
        try:
            workers = int(self.num_workers if self._workers is None else self._workers)
        except Exception:  # A property may raise anything, and the job did not ask for it.
            return None
        return workers if workers >= 0 else None


class _Pass(Iterator[T]):
    """Not a generator, which would end at the first error of a loader that can go on after one."""

    def __init__(self, watched: Watched[T], batches: Iterator[T]) -> None:
        self._watched = watched
        self._batches = batches
        self._steps = 0
        self._handed_over: float | None = None

    def __next__(self) -> T:
        watched, asked = self._watched, perf_counter()
        if self._handed_over is not None:
            sender_for(watched._target).step(watched._waited, asked - self._handed_over)
            watched._waited, self._handed_over = 0.0, None
        try:
            batch = next(self._batches)
        except StopIteration:
            if self._steps:
                sender_for(watched._target).fact("epoch_steps", self._steps)
                self._steps = 0
            raise
        finally:
            answered = perf_counter()
            watched._waited += answered - asked
        self._steps += 1
        self._handed_over = answered
        return batch
