"""PyTorch's `DataLoader`, which also tells the node what it will read."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, cast

from torch.utils import data

from ._dataset import Dataset
from ._passes import Outlook, PlannedPass, PlannedSampler, Urls
from ._read import Item
from ._steps import StepTimer

__all__ = ["DataLoader", "Urls", "adopt"]

Loader = TypeVar("Loader")


class DataLoader(data.DataLoader):  # type: ignore[misc]
    """Takes PyTorch's arguments, and gives the same batches with the same use of the random generators.

    Each pass hands its order to the node, which fetches the files ahead of the workers, and marks its steps
    as `tensorweir.watch` does. `urls` is needed unless the dataset is a `tensorweir.Dataset`, or a `Subset`
    or a `ConcatDataset` of such. `name` is the job's, by default `WEIR_JOB` or the script's.
    """

    urls: Urls | None = None
    name: str | None = None
    _timer: StepTimer | None = None
    _outlook: Outlook | None = None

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
        self._timer = self._timer or StepTimer(None, None, self.name)
        return self._timer.begin(self, self._untimed_pass)

    def _untimed_pass(self) -> Iterator[Any]:
        return _Batches(super().__iter__())

    @property
    def _index_sampler(self) -> Iterable[object]:
        """PyTorch's iterators take their indices from this."""
        sampler: Iterable[object] = super()._index_sampler
        urls = self.urls or _urls_of(self.dataset)
        if urls is None:
            return sampler
        self._outlook = self._outlook or Outlook()
        return PlannedSampler(sampler, urls, self.batch_sampler is not None, self.name, self._outlook)


def adopt(loader: Loader, *, urls: Urls | None = None, name: str | None = None) -> Loader:
    """Makes a plain PyTorch loader one of ours, in place, and returns it.

    This is for a loader that a library has built. `accelerator.prepare` replaces any loader with a plain one.
    """
    inner = getattr(loader, "base_dataloader", loader)
    if type(inner) not in (data.DataLoader, DataLoader):
        raise TypeError(f"expected a plain torch.utils.data.DataLoader, not a {type(inner).__name__}")
    inner.__class__ = DataLoader
    ours = cast(DataLoader, inner)
    ours.urls, ours.name = urls or ours.urls, name or ours.name
    return loader


class _Batches(Iterator[Any]):
    """One pass. Dropping it ends the plan, though with persistent workers PyTorch's own iterator lives on."""

    def __init__(self, batches: Any) -> None:  # noqa: ANN401
        self._batches = batches
        self._steps = batches._sampler_iter

    def __next__(self) -> object:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._batches)

    def __del__(self) -> None:
        if isinstance(self._steps, PlannedPass):
            self._steps.end_plans()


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
