"""Marks the steps of a Lightning job: `Trainer(callbacks=[tensorweir.lightning.Callback()])`."""

from __future__ import annotations

import lightning.pytorch as pl

from ._hooks import Hooks

__all__ = ["Callback"]


class Callback(pl.Callback):  # type: ignore[misc]
    """Shows training and validation each by itself, with checkpoints. `name` is the job's."""

    def __init__(self, name: str | None = None) -> None:
        self._hooks = Hooks(name)

    def setup(self, trainer: pl.Trainer, pl_module: object, stage: str) -> None:
        if stage in ("fit", "validate"):
            self._hooks.begin()

    def teardown(self, *_: object, **__: object) -> None:
        self._hooks.end()

    on_exception = teardown

    def on_train_epoch_start(self, trainer: pl.Trainer, _: object) -> None:
        self._hooks.begin_pass("train", trainer.num_training_batches, trainer.train_dataloader)

    def on_validation_epoch_start(self, trainer: pl.Trainer, _: object) -> None:
        counts = trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        name = "sanity check" if trainer.sanity_checking else "validation"
        self._hooks.begin_pass(name, sum(counts), trainer.val_dataloaders)

    def on_train_epoch_end(self, trainer: pl.Trainer, _: object) -> None:
        self._hooks.end_pass()
        # Only now, since a figure on an accelerator makes the loop wait for it.
        self._hooks.report(trainer.callback_metrics)

    def on_validation_epoch_end(self, *_: object) -> None:
        self._hooks.end_pass()

    def on_train_batch_start(self, *_: object, **__: object) -> None:
        self._hooks.begin_batch()

    def on_train_batch_end(self, *_: object, **__: object) -> None:
        self._hooks.end_batch()

    on_validation_batch_start = on_train_batch_start
    on_validation_batch_end = on_train_batch_end
