"""Dividing a loop's time into steps, and each step into waiting and work."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sized
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar, TypeVar, cast

from . import _identity
from ._sender import Target, sender_for

T = TypeVar("T")

_MOST_STEPS = 1 << 53


class StepTimer:
    """Times the passes over one loader. Without a target, each pass reports to the default one."""

    is_muted: ClassVar[bool] = False

    def __init__(self, target: Target | None, workers: int | None, job: str | None) -> None:
        self._target = target
        self._workers = workers
        self._job = job
        # Starting a pass and finding its end are waits too. They count towards the next step.
        self.waited = 0.0

    def begin(self, loader: object, iterate: Callable[[], Iterator[T]]) -> Iterator[T]:
        if StepTimer.is_muted:
            return iterate()
        # Before the workers start, so that their reads are this job's.
        clock = self.clock(_caller(), _count(lambda: len(cast(Sized, loader))), loader)
        start = perf_counter()
        try:
            batches = iterate()
        except BaseException:
            clock.end(is_whole=False)
            raise
        self.waited += perf_counter() - start
        return _Pass(self, clock, batches)

    def clock(self, name: str, length: int | None, loader: Any) -> Clock:  # noqa: ANN401
        _identity.rename(self._job)
        workers = _count(lambda: loader.num_workers if self._workers is None else self._workers)
        return Clock(self._target or Target.resolve(None, None), name, length, workers)


class Clock:
    """Reports the steps of one pass. A pass inside a step, such as validation, is no part of that step."""

    def __init__(self, target: Target, name: str, length: int | None, workers: int | None) -> None:
        self._sender = sender = sender_for(target)
        self._loop = loop = sender.loop(_identity.current_name(), name, length)
        self._pid = os.getpid()
        self._steps = 0
        self._is_over = False
        self._working: tuple[float, float, float] | None = None
        if workers is not None:
            loop.facts["workers"] = workers
        loop.is_resting, loop.has_news = False, True
        sender.profile.follow_this_thread()
        self._outer, sender.current = sender.current, loop
        self._own_seconds = 0.0
        sender.wake.set()

    def seconds_elsewhere(self) -> float:
        """A total that grows with the time of other passes and of checkpoints."""
        return self._sender.ended_seconds + self._sender.profile.saving

    def begin_work(self, now: float) -> None:
        sender = self._sender
        self._working = (now, sender.ended_seconds, sender.profile.syncing)

    def end_step(self, now: float, waited: float) -> bool:
        """Whether a step was under way."""
        if self._working is None:
            return False
        sender, (began, ended_before, synced_before), self._working = self._sender, self._working, None
        worked = max(now - began - (sender.ended_seconds - ended_before), 0.0)
        # A sample stands for more than a short step's time, so what does not fit goes to the next.
        saved = min(max(sender.profile.saving - sender.saved, 0.0), worked)
        sender.saved += saved
        self._loop.steps.append((waited, worked, sender.profile.syncing - synced_before, saved))
        self._steps += 1
        self._own_seconds += waited + worked
        return True

    def end(self, *, is_whole: bool) -> None:
        """A forked child ends its copy of its parent's pass too, and has nothing to say of it."""
        if self._is_over or self._pid != os.getpid():
            return
        sender, loop, self._is_over = self._sender, self._loop, True
        if is_whole and self._steps:
            loop.facts["epoch_steps"] = self._steps
        loop.is_resting = loop.has_news = True
        sender.ended_seconds += self._own_seconds
        if sender.current is loop:
            sender.current = self._outer if self._outer and not self._outer.is_resting else None
        sender.wake.set()


class _Pass(Iterator[T]):
    """Not a generator, which would end at the first error of a loader that can go on after one."""

    def __init__(self, timer: StepTimer, clock: Clock, batches: Iterator[T]) -> None:
        self._timer = timer
        self._clock = clock
        self._batches = batches

    def __len__(self) -> int:
        return len(cast(Sized, self._batches))

    def __bool__(self) -> bool:
        return True

    def __next__(self) -> T:
        timer, asked = self._timer, perf_counter()
        if self._clock.end_step(asked, timer.waited):
            timer.waited = 0.0
        try:
            batch = next(self._batches)
        except StopIteration:
            self._clock.end(is_whole=True)
            raise
        finally:
            answered = perf_counter()
            timer.waited += answered - asked
        self._clock.begin_work(answered)
        return batch

    def __del__(self) -> None:
        self._clock.end(is_whole=False)


def _count(find: Callable[[], Any]) -> int | None:
    try:
        count = int(find())
    except Exception:  # A property may raise anything, and the job did not ask for it.
        return None
    return count if 0 <= count < _MOST_STEPS else None


def _caller() -> str:
    """Where the pass is begun, such as `train.py:41`, outside this package and any that is installed."""
    frame = sys._getframe()
    package = Path(__file__).parent
    while frame.f_back and (
        "-packages" in (path := frame.f_code.co_filename) or Path(path).parent == package
    ):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}".encode(errors="replace").decode()
