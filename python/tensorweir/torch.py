"""PyTorch's `DataLoader`, which also tells the node what it will read."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from typing import Any, TypeVar, Union, cast

from torch.utils import data

from ._dataset import Dataset
from ._forecast import forecast
from ._plan import Plan
from ._read import Item
from ._sender import LOG
from ._watch import StepTimer

__all__ = ["DataLoader", "Urls", "adopt"]

Loader = TypeVar("Loader")
Urls = Callable[[Any], Union[Item, Iterable[Item], None]]
"""What the item at an index will read: a URL or a path, a `(url, start, end)`, a list of those, or
nothing."""


class DataLoader(data.DataLoader):  # type: ignore[misc]
    """Takes PyTorch's arguments, and gives the same batches with the same use of the random generators.

    Each pass hands its order to the node, which fetches the files ahead of the workers, and marks its steps
    as `tensorweir.watch` does. `urls` is needed unless the dataset is a `tensorweir.Dataset`, or a `Subset`
    or a `ConcatDataset` of such. `name` is what the plan is called in `tensorweir.status()`.
    """

    urls: Urls | None = None
    name: str | None = None
    _timer: StepTimer | None = None

    # Lightning builds a loader again from the attributes that have the names of its arguments.
    def __init__(
        self,
        dataset: object,
        *args: Any,  # noqa: ANN401
        urls: Urls | None = None,
        name: str | None = None,
        **kwargs: Any,  # noqa: ANN401
    ) -> None:
        super().__init__(dataset, *args, **kwargs)
        if urls is not None and isinstance(dataset, data.IterableDataset):
            raise ValueError("an IterableDataset has no indices for `urls`; let it call `tensorweir.plan`")
        self.urls = urls
        self.name = name

    def __iter__(self) -> Iterator[Any]:
        # A node keeps one series of steps, to which all ranks would add theirs.
        if os.environ.get("LOCAL_RANK", "0") != "0":
            return self._untimed_pass()
        self._timer = self._timer or StepTimer(None, None)
        return self._timer.begin(self, self._untimed_pass)

    def _untimed_pass(self) -> Iterator[Any]:
        return cast("Iterator[Any]", super().__iter__())

    @property
    def _index_sampler(self) -> Iterable[object]:
        """PyTorch's iterators take their indices from this."""
        sampler: Iterable[object] = super()._index_sampler
        urls = self.urls or _urls_of(self.dataset)
        return (
            sampler
            if urls is None
            else _PlannedSampler(sampler, urls, self.batch_sampler is not None, self.name)
        )


def adopt(loader: Loader, *, urls: Urls | None = None, name: str | None = None) -> Loader:
    """Makes a plain PyTorch loader one of ours, in place, and returns it.

    This is for a loader that a library has built. `accelerator.prepare` replaces any loader with a plain one.
    """
    inner = getattr(loader, "base_dataloader", loader)
    if type(inner) not in (data.DataLoader, DataLoader):
        raise TypeError(f"expected a plain torch.utils.data.DataLoader, not a {type(inner).__name__}")
    inner.__class__ = DataLoader
    cast(DataLoader, inner).urls, cast(DataLoader, inner).name = urls, name
    return loader


class _PlannedSampler:
    """Yields what its sampler does, and plans each pass. It lives as long as the loader's iterator."""

    def __init__(self, sampler: Iterable[object], urls: Urls, is_batched: bool, name: str | None) -> None:
        self._sampler = sampler
        self._urls = urls
        self._is_batched = is_batched
        self._name = name
        self._plan: Plan | None = None

    def __len__(self) -> int:
        return len(cast(Sized, self._sampler))

    def __iter__(self) -> Iterator[object]:
        # Not within the generator: a sampler may draw numbers here, before the loader draws its workers'
        # seed.
        return self._follow(iter(self._sampler))

    def __del__(self) -> None:
        self._end_plan()

    def _follow(self, steps: Iterator[object]) -> Iterator[object]:
        self._end_plan()
        try:
            ahead = _Forecast(forecast(self._sampler, steps))
            self._start_plan(ahead)
        except (
            Exception
        ):  # A sampler or `urls` may raise anything. If it matters, the loader will meet it too.
            LOG.warning("tensorweir cannot plan this pass, so nothing is fetched ahead", exc_info=True)
        for step in steps:
            if self._plan is not None and not ahead.take(step):
                # Its order depends on what happens between the steps. Fetching another would waste the link.
                LOG.info("the sampler's order cannot be told ahead, so this pass is not planned")
                self._end_plan()
            yield step
            if self._plan is not None and self._plan.is_lost:
                self._end_plan()
                with suppress(OSError):
                    self._start_plan(ahead)

    def _start_plan(self, ahead: _Forecast) -> None:
        self._plan = Plan(_items(ahead.untaken(), self._urls, self._is_batched), self._name)

    def _end_plan(self) -> None:
        if self._plan is not None:
            self._plan.close()
            self._plan = None


class _Forecast:
    """The coming steps, which a plan's thread reads while the loader's compares them with the real ones."""

    def __init__(self, steps: Iterator[object]) -> None:
        self._rest = enumerate(steps)
        self._planned: deque[tuple[int, object]] = deque()
        self._taken = 0

    def untaken(self) -> Iterator[object]:
        """The steps that the loader has not taken yet. Only one of these may be in use at a time."""
        yield from [step for _, step in self._planned]
        for number, step in self._rest:
            if number >= self._taken:
                self._planned.append((number, step))
                yield step

    def take(self, step: object) -> bool:
        """Notes the loader's next step, and says whether it is as forecast, or has outrun the forecast."""
        self._taken += 1
        while self._planned and self._planned[0][0] < self._taken:
            number, planned = self._planned.popleft()
            if number + 1 == self._taken:
                return _is_same(planned, step)
        return True


def _items(steps: Iterator[Any], urls: Urls, is_batched: bool) -> Iterator[Item]:
    for step in steps:
        for index in step if is_batched else [step]:
            found = urls(index)
            if isinstance(found, (str, os.PathLike)) or _is_range(found):
                yield cast(Item, found)
            elif found is not None:
                yield from cast("Iterable[Item]", found)


def _is_range(found: object) -> bool:
    return (
        isinstance(found, tuple) and len(found) == 3 and not isinstance(found[1], (str, os.PathLike, tuple))
    )


def _is_same(planned: object, step: object) -> bool:
    try:
        return bool(planned == step)
    except (ValueError, RuntimeError):  # Arrays and tensors compare element by element.
        return repr(planned) == repr(step)


def _urls_of(dataset: object) -> Urls | None:
    if isinstance(dataset, Dataset):
        return dataset.url
    if isinstance(dataset, data.Subset) and (whole := _urls_of(dataset.dataset)):
        return lambda index: whole(dataset.indices[index])
    if isinstance(dataset, data.ConcatDataset) and any(
        parts := [_urls_of(part) for part in dataset.datasets]
    ):
        starts = [0, *dataset.cumulative_sizes]

        def in_part(index: int) -> Item | Iterable[Item] | None:
            number = bisect_right(starts, index) - 1
            part = parts[number]
            return part(index - starts[number]) if part else None

        return in_part
    return None
