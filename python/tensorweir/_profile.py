"""Tells from a loop's stack whether it is saving a checkpoint, or waiting for the other ranks."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from time import perf_counter, sleep
from types import CodeType, FrameType

SAVING, SYNCING = "saving", "syncing"

_SAVERS = re.compile(r"_*(save|savez(_compressed)?|save_(?!for_|hyper)\w+|upload_file(obj)?|dump)")
_COLLECTIVES = ("torch/distributed/distributed_c10d.py", "torch/distributed/c10d_logger.py", "horovod/")
_OUR_WRITES = ("tensorweir/_files.py", ("write", "close", "commit"))
_UPLOADS = ("PutObject", "UploadPart", "CompleteMultipartUpload")
_MAX_DEPTH = 200
_CONFIRM_SECONDS = 0.001


class Profile:
    """The seconds that the loop's thread has spent in each of the two, from samples and from marks."""

    def __init__(self) -> None:
        self.thread: int | None = None
        # The functions that were running when the pass began, and so are not a step's doing.
        self.outer: frozenset[CodeType] = frozenset()
        self.saving = 0.0
        self.syncing = 0.0
        self.marks = 0
        self._sampled = perf_counter()

    def follow_this_thread(self) -> None:
        """A function such as `save_predictions` may hold the whole loop."""
        self.outer = frozenset(frame.f_code for frame in _stack(sys._getframe()))
        self.thread = threading.get_ident()

    def sample(self) -> str | None:
        """Puts the time since the last sample down to what the loop is doing now."""
        now = perf_counter()
        passed, self._sampled = now - self._sampled, now
        if self.marks:
            return SAVING
        calls = {activity: frame for frame in self._frames() if (activity := _activity(frame))}
        activity = SAVING if SAVING in calls else next(iter(calls), None)
        if activity is None:
            return None
        # This thread gets to run wherever the loop lets go of the interpreter, however briefly. So a call
        # counts only if it is still there a moment later.
        sleep(_CONFIRM_SECONDS)
        if calls[activity] not in self._frames():
            return None
        if activity == SAVING:
            self.saving += passed
        else:
            self.syncing += passed
        return activity

    def _frames(self) -> Iterator[FrameType]:
        stack = _stack(sys._current_frames().get(self.thread or 0))
        return (frame for frame in stack if frame.f_code not in self.outer)

    @contextmanager
    def mark(self) -> Iterator[None]:
        began = perf_counter()
        self.marks += 1
        try:
            yield
        finally:
            self.marks -= 1
            if not self.marks:
                self.saving += perf_counter() - began


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    for _ in range(_MAX_DEPTH):
        if frame is None:
            return
        yield frame
        frame = frame.f_back


def _activity(frame: FrameType) -> str | None:
    # boto3 makes all its requests through one function.
    if frame.f_code.co_name == "_make_api_call":
        return SAVING if frame.f_locals.get("operation_name") in _UPLOADS else None
    return _activity_of(frame.f_code)


@lru_cache(maxsize=4096)
def _activity_of(code: CodeType) -> str | None:
    name, path = code.co_name, code.co_filename
    if _SAVERS.fullmatch(name) or (path.endswith(_OUR_WRITES[0]) and name in _OUR_WRITES[1]):
        return SAVING
    # Gradients are exchanged while they are computed.
    if (name == "backward" and "/torch/" in path) or any(part in path for part in _COLLECTIVES):
        return SYNCING
    return None
