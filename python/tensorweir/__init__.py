"""Reads object storage through one cache for the whole machine, and says why a job waits for data.

    data = tensorweir.Dataset("s3://data/train/", transform=decode)
    for batch in tensorweir.torch.DataLoader(data, batch_size=256, shuffle=True, num_workers=8):
        ...

The first read starts a node in the background, or joins the one that is running.
"""

from ._dataset import Dataset, Sample
from ._files import open
from ._metrics import Counter, Gauge, Sampler
from ._node import configure
from ._plan import Plan, plan
from ._read import Item, read, read_many
from ._status import Status, status
from ._watch import Watched, checkpoint, report, watch

__all__ = [
    "Counter",
    "Dataset",
    "Gauge",
    "Item",
    "Plan",
    "Sample",
    "Sampler",
    "Status",
    "Watched",
    "checkpoint",
    "configure",
    "open",
    "plan",
    "read",
    "read_many",
    "report",
    "status",
    "watch",
]
