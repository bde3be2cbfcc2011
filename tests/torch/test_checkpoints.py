"""What training jobs save through the writable mount, they load again through another node's."""

import subprocess
import sys
import textwrap

import pytest

from processes import find, free_address

START = """
import sys, numpy as np, torch
torch.manual_seed(0)
root, weights = sys.argv[1], torch.rand(5_000_000)
"""
LIGHTNING = """
import lightning
from torch.utils.data import DataLoader
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch):
        self.log("loss", loss := self.layer(batch).sum())
        return loss
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())
"""
BERT = """
from transformers import BertConfig, BertModel
model = BertModel(BertConfig(hidden_size=64, num_hidden_layers=1, num_attention_heads=2))
"""
# What both need, how to save, and how to load.
CASES = {
    "torch.save": (
        "",
        "torch.save(weights, f'{root}/a.pt')",
        "assert torch.load(f'{root}/a.pt', mmap=True).equal(weights)",
    ),
    "safetensors": (
        "from safetensors.torch import load_file, save_file",
        "save_file({'w': weights}, f'{root}/a')",
        "assert load_file(f'{root}/a')['w'].equal(weights)",
    ),
    "save_pretrained": (
        BERT,
        "model.save_pretrained(f'{root}/m'); model.save_pretrained(f'{root}/m')",
        "assert BertModel.from_pretrained(f'{root}/m').pooler.dense.weight.equal(model.pooler.dense.weight)",
    ),
    "lightning": (
        LIGHTNING,
        "lightning.Trainer(default_root_dir=root, max_epochs=3).fit(Model(), DataLoader(torch.ones(4, 2)))",
        "Model.load_from_checkpoint(f'{root}/lightning_logs/version_0/checkpoints/epoch=2-step=12.ckpt')",
    ),
    "tensorboard": (
        """
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from torch.utils.tensorboard import SummaryWriter
        """,
        "with SummaryWriter(f'{root}/logs') as log: [log.add_scalar('loss', n, n) for n in range(100)]",
        "assert len(EventAccumulator(f'{root}/logs').Reload().Scalars('loss')) == 100",
    ),
    "numpy.savez": (
        "",
        "np.savez(f'{root}/a', a=weights, b=weights)",
        "assert (np.load(f'{root}/a.npz')['b'] == weights.numpy()).all()",
    ),
    "h5py": (
        "import h5py",
        """
        for mode in "wa":
            with h5py.File(f'{root}/a.h5', mode) as file:
                file.create_dataset(mode, data=weights, chunks=True)
        """,
        "assert all((h5py.File(f'{root}/a.h5')[name][:] == weights.numpy()).all() for name in 'wa')",
    ),
}
DISTRIBUTED = """
import torch.distributed as dist, torch.distributed.checkpoint as dcp
dist.init_process_group("gloo")
name = f"rank{dist.get_rank()}"
if sys.argv[2] == "save":
    dcp.save({name: weights + dist.get_rank()}, checkpoint_id=f"{root}/step")
else:
    dcp.load(state := {name: torch.empty_like(weights)}, checkpoint_id=f"{root}/step")
    assert state[name].equal(weights + dist.get_rank())
dist.destroy_process_group()
"""


@pytest.fixture
def in_new_mount(weir, bucket, mnt):
    """Runs commands at once, each with its own variables, on a node that has nothing cached."""

    def run(*command, envs=({},)):
        with weir.start("mount", bucket.url(), mnt, "--allow-writes") as running:
            jobs = [subprocess.Popen(command, env=weir.env | {"PATH": "/usr/bin:/bin"} | env) for env in envs]
            assert [job.wait(300) for job in jobs] == [0] * len(jobs), running.log.read_text()
            running.process.terminate()
            running.process.wait()

    return run


@pytest.mark.parametrize(("shared", "save", "load"), CASES.values(), ids=CASES)
def test_a_library_saves_and_loads(in_new_mount, mnt, shared, save, load):
    for step in [save, load]:
        in_new_mount(sys.executable, "-c", "\n".join(map(textwrap.dedent, [START, shared, step])), mnt)


def test_a_distributed_checkpoint_on_two_ranks(in_new_mount, mnt):
    for step in ["save", "load"]:
        host, port = free_address().split(":")
        group = {"MASTER_ADDR": host, "MASTER_PORT": port, "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
        in_new_mount(
            sys.executable,
            "-c",
            START + DISTRIBUTED,
            mnt,
            step,
            envs=[group | {"RANK": rank} for rank in "01"],
        )


def test_rsync(in_new_mount, bucket, mnt, tmp_path):
    (tmp_path / "in/d").mkdir(parents=True)
    for name, data in [("a", b"first" * 3_000_000), ("b", b"second")]:
        for old in (tmp_path / "in/d").iterdir():
            old.unlink()
        (tmp_path / "in/d" / name).write_bytes(data)
        (tmp_path / "in/same name").write_bytes(data)
        in_new_mount(find("rsync"), "-a", "--delete", f"{tmp_path}/in/", mnt)
        assert bucket.files() == {f"d/{name}": data, "same name": data}
