"""Times a loop from inside its loader."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, Generic, SupportsFloat, TypeVar, cast

from . import _identity
from ._sender import LOG, Target, sender_for
from ._steps import StepTimer

T = TypeVar("T")

_latest_target: Target | None = None


def watch(
    loader: Iterable[T],
    name: str | None = None,
    *,
    address: str | None = None,
    token: str | None = None,
    workers: int | None = None,
) -> Watched[T]:
    """Wraps `loader`, so that each pass over it reports its steps.

    `name` is the job's from then on, by default `WEIR_JOB` or the script's.
    `address` is the dashboard's `HOST:PORT`, by default `WEIR_LISTEN`, or that of the node that this process
    reads from, or else `127.0.0.1:7420`. `token` is by default `WEIR_TOKEN`. `workers` is how many readers
    work ahead of the loop, 0 if it reads for itself; by default it is the loader's `num_workers`, if it has
    that.

    The result has the loader's `len()` and public attributes, and the loader's exceptions pass through it. A
    PyTorch `DataLoader` stays one, so Lightning and Accelerate still shard it.

    A pass that reaches the loader's end counts as an epoch. One that is left by `break` does not, and its
    last step is not reported. A pass inside a step, such as validation, is no part of that step.

    Steps go out on a daemon thread, never through a proxy, and are dropped while the node is away. At exit
    the process waits up to half a second for the last ones.
    """
    global _latest_target
    _latest_target = target = Target.resolve(address, token)
    _identity.rename(name)
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data is not None and issubclass(type(loader), torch_data.DataLoader):
        return cast("Watched[T]", _watched_view(type(loader), vars(loader), target, workers, name))
    return Watched(loader, target, workers, name)


def report(**values: SupportsFloat) -> None:
    """Shows the latest of each value, such as `loss=0.3`, on the dashboard that `watch` was last given.

    What is not a number is left out, and an infinity counts as NaN. A tensor is converted with `float()`,
    which waits for its device.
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


def checkpoint() -> AbstractContextManager[None]:
    """Counts the time of a `with` block as saving a checkpoint. The usual ways are known without it."""
    return sender_for(_latest_target or Target.resolve(None, None)).profile.mark()


class Watched(Generic[T]):
    """A loader whose passes are timed. Its length and attributes are the loader's own."""

    def __init__(self, loader: Iterable[T], target: Target, workers: int | None, name: str | None) -> None:
        self._loader = loader
        self._timer = StepTimer(target, workers, name)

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


def _watched_view(
    base: type, state: dict[str, object], target: Target, workers: int | None, name: str | None
) -> object:
    """Lightning and Accelerate shard only what really is a `DataLoader`, and would give every rank all of a
    wrapper. So this is one, and it shares the loader's state, such as its persistent workers."""
    view: object = object.__new__(_watched_class(getattr(base, "_unwatched", base), target, workers, name))
    object.__setattr__(view, "__dict__", state)
    return view


@cache
def _watched_class(base: Any, target: Target, workers: int | None, name: str | None) -> type:  # noqa: ANN401
    """The settings are the class's, since Lightning builds a new loader of it for each rank."""
    timer = StepTimer(target, workers, name)
    # Our own loader would report each step a second time.
    begin = getattr(base, "_untimed_pass", base.__iter__)
    members = {
        "_unwatched": base,
        "__iter__": lambda self: timer.begin(self, partial(begin, self)),
        "__reduce_ex__": lambda self, _: (_watched_view, (base, vars(self), target, workers, name)),
    }
    return type(base)(base.__name__, (base,), members)  # type: ignore[no-any-return]
