"""Marks the steps of a Hugging Face `Trainer`: `Trainer(callbacks=[tensorweir.transformers.Callback()])`."""

from __future__ import annotations

import math
from collections.abc import Mapping

from transformers import TrainerCallback, TrainerState, TrainingArguments

from ._hooks import Hooks

__all__ = ["Callback"]


class Callback(TrainerCallback):  # type: ignore[misc]
    """Shows the optimizer's steps, checkpoints and what is logged. `name` is the job's.

    Evaluation counts as work.
    """

    def __init__(self, name: str | None = None) -> None:
        self._hooks = Hooks(name)

    def on_train_begin(self, *_: object, **__: object) -> None:
        self._hooks.begin()

    def on_train_end(self, *_: object, **__: object) -> None:
        self._hooks.end()

    def on_epoch_begin(
        self,
        args: TrainingArguments,
        state: TrainerState,
        *_: object,
        train_dataloader: object = None,
        **__: object,
    ) -> None:
        try:
            length = math.ceil(len(train_dataloader) / args.gradient_accumulation_steps)  # type: ignore[arg-type]
        except TypeError:
            length = None
        # Accelerate's wrapper does not tell the workers of the loader inside it.
        self._hooks.begin_pass(
            "train", length, getattr(train_dataloader, "base_dataloader", train_dataloader)
        )

    def on_epoch_end(self, *_: object, **__: object) -> None:
        self._hooks.end_pass()

    def on_step_begin(self, *_: object, **__: object) -> None:
        self._hooks.begin_batch()

    def on_step_end(self, *_: object, **__: object) -> None:
        self._hooks.end_batch()

    def on_log(self, *_: object, logs: Mapping[str, object] | None = None, **__: object) -> None:
        self._hooks.report(logs)
        self._hooks.excuse()

    def on_evaluate(self, *_: object, **__: object) -> None:
        self._hooks.excuse()

    on_save = on_evaluate
