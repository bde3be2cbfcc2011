"""Marks the steps of Keras's `fit`: `tensorweir.keras.fit(model, data, epochs=3)`."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from time import perf_counter
from typing import Any

import keras

from ._hooks import Hooks

__all__ = ["fit"]

# Far more than Keras prefetches.
_MAX_READY = 4096


def fit(model: keras.Model, x: object = None, *args: Any, name: str | None = None, **kwargs: Any) -> Any:  # noqa: ANN401
    """Calls `model.fit` with these arguments, and returns its history. `name` is the job's.

    A callback alone would not do: Keras waits for a batch inside the step. So `x` is made to note when each
    batch is ready, if it is a `tf.data.Dataset`, a `PyDataset` or a generator.
    """
    callback = _Callback(Hooks(name), is_restarted=isinstance(x, keras.utils.PyDataset))
    kwargs["callbacks"] = [callback, *(kwargs.get("callbacks") or [])]
    callback.hooks.begin()
    try:
        return model.fit(_stamped(x, callback.ready), *args, **kwargs)
    finally:
        callback.hooks.end()


class _Callback(keras.callbacks.Callback):  # type: ignore[misc]
    def __init__(self, hooks: Hooks, *, is_restarted: bool) -> None:
        super().__init__()
        self.hooks = hooks
        # When each batch that no step has taken yet was ready.
        self.ready: deque[float] = deque(maxlen=_MAX_READY)
        self._is_restarted = is_restarted
        self._first = 0

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        # Keras looks at some batches to learn their shapes, and then starts again.
        if self._is_restarted and not epoch:
            self.ready.clear()
        self.hooks.begin_pass("train", self.params.get("steps"))

    def on_epoch_end(self, epoch: int, logs: Mapping[str, object] | None = None) -> None:
        self.hooks.end_pass()
        self.hooks.report(logs)

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        self._first = batch
        self.hooks.begin_batch()

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        # With `steps_per_execution`, one call takes several batches.
        taken = [self.ready.popleft() for _ in range(min(batch - self._first + 1, len(self.ready)))]
        self.hooks.end_batch(max(taken, default=None))

    def on_test_begin(self, logs: object = None) -> None:
        self.hooks.begin_pass("validation", None)

    def on_test_end(self, logs: object = None) -> None:
        self.hooks.end_pass()

    def on_test_batch_begin(self, batch: int, logs: object = None) -> None:
        self.hooks.begin_batch()

    def on_test_batch_end(self, batch: int, logs: object = None) -> None:
        self.hooks.end_batch()


class _StampedDataset(keras.utils.PyDataset):  # type: ignore[misc]
    def __init__(self, inner: keras.utils.PyDataset, ready: deque[float]) -> None:
        super().__init__(inner.workers, inner.use_multiprocessing, inner.max_queue_size)
        self._inner, self._ready = inner, ready
        self.on_epoch_begin, self.on_epoch_end = inner.on_epoch_begin, inner.on_epoch_end

    @property
    def num_batches(self) -> int | None:
        count: int | None = self._inner.num_batches
        return count

    def __getitem__(self, index: int) -> object:
        batch = self._inner[index]
        self._ready.append(perf_counter())
        return batch


def _stamped(x: Any, ready: deque[float]) -> object:  # noqa: ANN401
    def stamp() -> int:
        ready.append(perf_counter())
        return 0

    def generate() -> Iterator[object]:
        for batch in x:
            stamp()
            yield batch

    tf = sys.modules.get("tensorflow")
    if tf is not None and isinstance(x, tf.data.Dataset):

        def stamp_batch(*batch: object) -> object:
            tf.numpy_function(stamp, [], tf.int64)
            return batch[0] if not isinstance(x.element_spec, tuple) else batch

        return x.map(stamp_batch)
    if isinstance(x, keras.utils.PyDataset):
        return _StampedDataset(x, ready)
    return generate() if isinstance(x, Generator) else x
