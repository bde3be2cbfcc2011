"""`sharding_job.py FRAMEWORK LOADER SOURCE` prints the keys that its rank gets, and the plans it saw."""

import json
import operator
import sys
from collections.abc import Iterable

import torch

import tensorweir
import tensorweir.torch

framework, kind, source = sys.argv[1:]
keys: list[str] = []
plans: set[tuple[str, int]] = set()


def note(batch: Iterable[str]) -> None:
    keys.extend(batch)
    plans.update((plan["name"], plan["items"]) for plan in tensorweir.status()["plans"])


data = tensorweir.Dataset(source, operator.attrgetter("key"))
if kind == "watched":
    loader = tensorweir.watch(torch.utils.data.DataLoader(data, batch_size=5, shuffle=True))
else:
    loader = tensorweir.torch.DataLoader(data, batch_size=5, shuffle=True, name="train")

if framework == "accelerate":
    from accelerate import Accelerator

    prepared = Accelerator(cpu=True).prepare(loader)
    for batch in tensorweir.torch.adopt(prepared, name="train") if kind == "adopted" else prepared:
        note(batch)
else:
    import lightning

    class Model(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch: list[str]) -> torch.Tensor:
            note(batch)
            return self.weight.sum()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet).fit(
        Model(), loader
    )

print(json.dumps({"keys": keys, "plans": sorted(plans)}))
