"""Times a loop from inside its loader."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import cache, partial
from time import perf_counter
from typing import Any, Generic, SupportsFloat, TypeVar, cast

from ._sender import LOG, Target, sender_for

T = TypeVar("T")

_latest_target: Target | None = None


def watch(
    loader: Iterable[T], *, address: str | None = None, token: str | None = None, workers: int | None = None
) -> Watched[T]:
    """Wraps `loader`, so that each pass over it reports its steps.

    `address` is the dashboard's `HOST:PORT`, by default `WEIR_LISTEN`, or that of the node that this process
    reads from, or else `127.0.0.1:7420`. `token` is by default `WEIR_TOKEN`. `workers` is how many readers
    work ahead of the loop, 0 if it reads for itself; by default it is the loader's `num_workers`, if it has
    that.
    """
    global _latest_target
    _latest_target = target = Target.resolve(address, token)
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data is not None and issubclass(type(loader), torch_data.DataLoader):
        return cast("Watched[T]", _watched_view(type(loader), vars(loader), target, workers))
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
        self._timer = StepTimer(target, workers)

    def __iter__(self) -> Iterator[T]:
        return self._timer.begin(self._loader, partial(iter, self._loader))

    def __len__(self) -> int:
        return len(cast(Sized, self._loader))

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        # Copying and unpickling look for special methods before there is a loader.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)


def _watched_view(base: type, state: dict[str, object], target: Target, workers: int | None) -> object:
    """Lightning and Accelerate shard only what really is a `DataLoader`, and would give every rank all of a
    wrapper. So this is one, and it shares the loader's state, such as its persistent workers."""
    view: object = object.__new__(_watched_class(getattr(base, "_unwatched", base), target, workers))
    object.__setattr__(view, "__dict__", state)
    return view


@cache
def _watched_class(base: Any, target: Target, workers: int | None) -> type:  # noqa: ANN401
    """The settings are the class's, since Lightning builds a new loader of it for each rank."""
    timer = StepTimer(target, workers)
    # Our own loader would report each step a second time.
    begin = getattr(base, "_untimed_pass", base.__iter__)
    members = {
        "_unwatched": base,
        "__iter__": lambda self: timer.begin(self, partial(begin, self)),
        "__reduce_ex__": lambda self, _: (_watched_view, (base, vars(self), target, workers)),
    }
    return type(base)(base.__name__, (base,), members)  # type: ignore[no-any-return]


class StepTimer:
    """Times the passes over one loader. Without a target, each pass reports to the default one."""

    def __init__(self, target: Target | None, workers: int | None) -> None:
        self._target = target
        self._workers = workers
        # Starting a pass and finding its end are waits too. They count towards the next step.
        self.waited = 0.0

    def begin(self, loader: object, iterate: Callable[[], Iterator[T]]) -> Iterator[T]:
        start = perf_counter()
        batches = iterate()
        self.waited += perf_counter() - start
        target, workers = self._target or Target.resolve(None, None), self._count_workers(loader)
        if workers is not None:
            sender_for(target).fact("workers", workers)
        return _Pass(self, target, batches)

    def _count_workers(self, loader: Any) -> int | None:  # noqa: ANN401
        try:
            workers = int(loader.num_workers if self._workers is None else self._workers)
        except Exception:  # A property may raise anything, and the job did not ask for it.
            return None
        return workers if workers >= 0 else None


class _Pass(Iterator[T]):
    """Not a generator, which would end at the first error of a loader that can go on after one."""

    def __init__(self, timer: StepTimer, target: Target, batches: Iterator[T]) -> None:
        self._timer = timer
        self._target = target
        self._batches = batches
        self._steps = 0
        self._handed_over: float | None = None

    def __len__(self) -> int:
        return len(cast(Sized, self._batches))

    def __bool__(self) -> bool:
        return True

    def __next__(self) -> T:
        timer, asked = self._timer, perf_counter()
        if self._handed_over is not None:
            sender_for(self._target).step(timer.waited, asked - self._handed_over)
            timer.waited, self._handed_over = 0.0, None
        try:
            batch = next(self._batches)
        except StopIteration:
            if self._steps:
                sender_for(self._target).fact("epoch_steps", self._steps)
                self._steps = 0
            raise
        finally:
            answered = perf_counter()
            timer.waited += answered - asked
        self._steps += 1
        self._handed_over = answered
        return batch
