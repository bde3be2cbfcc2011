"""Steps, validation and checkpoints from the hooks of Lightning and the Hugging Face Trainer."""

import time

import lightning.pytorch as pl
import pytest
import torch
import transformers

import tensorweir
import tensorweir.lightning
import tensorweir.torch
import tensorweir.transformers
from processes import eventually

pytestmark = pytest.mark.usefixtures("node")


class Slow(torch.utils.data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 20

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return {"x": torch.ones(3)}


class Module(pl.LightningModule):
    def __init__(self, save_seconds):
        super().__init__()
        self.layer, self.save_seconds = torch.nn.Linear(3, 1), save_seconds

    def forward(self, x):
        return {"loss": self.layer(x).square().mean()}

    def training_step(self, batch):
        return self(**batch)

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def state_dict(self, *args, **kwargs):
        time.sleep(self.save_seconds)
        return super().state_dict(*args, **kwargs)


def rank_after(name, steps):
    def find():
        ranks = [job["ranks"][0] for job in tensorweir.status()["jobs"] if job["name"] == name]
        return ranks and ranks[0]["steps"] == steps and ranks[0]

    return eventually(find, f"{steps} steps")


@pytest.mark.parametrize(("load", "save", "cause"), [(0.05, 0, "no_reads"), (0.002, 1, "checkpoints")])
def test_lightning(tmp_path, load, save, cause):
    tensorweir.status()
    trainer = pl.Trainer(
        max_epochs=3,
        callbacks=[tensorweir.lightning.Callback("fit")],
        default_root_dir=tmp_path,
        logger=False,
        num_sanity_val_steps=0,
    )
    trainer.fit(
        Module(save), tensorweir.torch.DataLoader(Slow(load), 2), tensorweir.torch.DataLoader(Slow(0), 10)
    )
    rank = rank_after("fit", 36)
    assert [(one["name"], one["epoch_steps"]) for one in rank["loaders"]] == [
        ("train", 10),
        ("validation", 2),
    ]
    assert rank["diagnosis"]["findings"][0]["cause"] == cause


@pytest.mark.parametrize(("load", "save", "cause"), [(0.05, 0, "no_reads"), (0, 0.4, "checkpoints")])
def test_the_hugging_face_trainer(tmp_path, load, save, cause):
    tensorweir.status()
    args = transformers.TrainingArguments(
        tmp_path, per_device_train_batch_size=2, save_steps=4, logging_steps=1, use_cpu=True, report_to=[]
    )
    callbacks = [tensorweir.transformers.Callback("tune")]
    transformers.Trainer(Module(save), args, train_dataset=Slow(load), callbacks=callbacks).train()
    rank = rank_after("tune", 30)
    assert (rank["diagnosis"]["findings"][0]["cause"], "loss" in rank["values"]) == (cause, True)
