"""A sampler whose passes are planned."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any, Union, cast

from ._forecast import forecast
from ._plan import Plan
from ._read import Item
from ._sender import LOG

Urls = Callable[[Any], Union[Item, Iterable[Item], None]]
"""What the item at an index will read: a URL or a path, a `(url, start, end)`, a list of those, or `None`."""

# A plan is cut off after so many in a row, since the sampler may be endless.
MAX_ITEMS_WITHOUT_URLS = 20_000
# More than a loader has in its workers' queues.
MAX_STEP_PLANS = 128


@dataclass
class Outlook:
    """What a loader has learnt from its earlier passes."""

    can_forecast: bool = True


@dataclass
class PlannedSampler:
    """Yields what `sampler` does."""

    sampler: Iterable[object]
    urls: Urls
    is_batched: bool
    name: str | None
    outlook: Outlook

    def __len__(self) -> int:
        return len(cast(Sized, self.sampler))

    def __iter__(self) -> PlannedPass:
        return PlannedPass(self)


class PlannedPass(Iterator[object]):
    """Plans the whole pass from a forecast. Where that fails, it plans each step as the loader takes it,
    which is a few batches ahead of the workers."""

    def __init__(self, source: PlannedSampler) -> None:
        self._plans: deque[Plan] = deque()
        self._source = source
        self._forecast: _Forecast | None = None
        self._has_begun = self._has_ended = False
        # Now, as in PyTorch: a sampler may draw numbers here, before the loader draws its workers' seed.
        self._steps = iter(source.sampler)

    def __next__(self) -> object:
        is_first, self._has_begun = not self._has_begun, True
        if is_first and self._source.outlook.can_forecast:
            self._guarded(self._begin_forecast)
        step = next(self._steps)
        self._guarded(lambda: self._plan(step))
        return step

    def __del__(self) -> None:
        self._close_plans()

    def end_plans(self) -> None:
        self._has_ended, self._forecast = True, None
        self._close_plans()

    def _begin_forecast(self) -> None:
        coming = forecast(self._source.sampler, self._steps)
        self._forecast = None if coming is None else _Forecast(coming)

    def _plan(self, step: object) -> None:
        if self._forecast is not None:
            try:
                if not self._plans or self._plans[0].is_lost:
                    self._close_plans()
                    self._add_plan(self._forecast.untaken())
                if self._forecast.take(step):
                    return
                reason = "its order depends on what happens between the steps"
            except ChildProcessError as error:
                reason = str(error)
            LOG.info("only the next batches are planned, since the sampler cannot be run ahead: %s", reason)
            self._source.outlook.can_forecast, self._forecast = False, None
            self._close_plans()
        self._add_plan(iter([step]))

    def _add_plan(self, steps: Iterator[object]) -> None:
        source = self._source
        self._plans.append(Plan(_items(steps, source.urls, source.is_batched), source.name))
        if len(self._plans) > MAX_STEP_PLANS:
            self._plans.popleft().close()

    def _close_plans(self) -> None:
        while self._plans:
            self._plans.pop().close()

    def _guarded(self, planning: Callable[[], None]) -> None:
        try:
            if not self._has_ended:
                planning()
        except Exception:  # A sampler or `urls` may raise anything. If it matters, the loader meets it too.
            LOG.warning("tensorweir cannot plan this pass, so nothing is fetched ahead", exc_info=True)
            self.end_plans()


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
    without_urls = 0
    for step in steps:
        for index in step if is_batched else [step]:
            found = urls(index)
            without_urls = 0 if found else without_urls + 1
            if without_urls > MAX_ITEMS_WITHOUT_URLS:
                return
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
