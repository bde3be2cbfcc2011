"""Marks steps from a framework's hooks, for a loop whose loader is out of reach."""

from __future__ import annotations

from collections.abc import Mapping
from time import perf_counter
from typing import Any

from ._steps import Clock, StepTimer
from ._watch import report


class Hooks:
    """The time from the end of one batch to the start of the next is waiting, and the rest is work."""

    def __init__(self, job: str | None) -> None:
        self._job = job
        self._passes: list[_Pass] = []

    def __reduce__(self) -> tuple[type[Hooks], tuple[str | None]]:
        """Frameworks send their callbacks to the ranks that they spawn."""
        return Hooks, (self._job,)

    def begin(self) -> None:
        """From here on, watched loaders leave the marks to these hooks."""
        StepTimer.is_muted = True

    def end(self) -> None:
        while self._passes:
            self._passes.pop().clock.end(is_whole=False)
        StepTimer.is_muted = False

    def begin_pass(self, name: str, length: object, loader: object = None) -> None:
        timer = StepTimer(None, None, self._job)
        self._passes.append(_Pass(timer.clock(name, length if isinstance(length, int) else None, loader)))

    def end_pass(self) -> None:
        if self._passes:
            self._passes.pop().clock.end(is_whole=True)

    def begin_batch(self) -> None:
        for current in self._passes[-1:]:
            current.begin_batch()

    def end_batch(self, ready: float | None = None) -> None:
        """`ready` is when its data was, if the framework waits for that after the batch has begun."""
        for current in self._passes[-1:]:
            current.end_batch(ready)

    def excuse(self) -> None:
        """Says that the time since the last batch went into something other than waiting."""
        for current in self._passes[-1:]:
            current.rest()

    @staticmethod
    def report(logs: Mapping[str, Any] | None) -> None:
        report(**{str(name): value for name, value in (logs or {}).items()})


class _Pass:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._waited = self._began = 0.0
        self.rest()
        clock.begin_work(self._idle_since)

    def rest(self) -> None:
        self._idle_since, self._elsewhere = perf_counter(), self.clock.seconds_elsewhere()

    def begin_batch(self) -> None:
        self._began = perf_counter()
        elsewhere = self.clock.seconds_elsewhere() - self._elsewhere
        self._waited = max(self._began - self._idle_since - elsewhere, 0.0)

    def end_batch(self, ready: float | None) -> None:
        now = perf_counter()
        waited = self._waited + (0.0 if ready is None else max(min(ready, now) - self._began, 0.0))
        # The clock has run since the last batch, so that a checkpoint in between is part of this step.
        self.clock.end_step(now - waited, waited)
        self.clock.begin_work(now)
        self.rest()
