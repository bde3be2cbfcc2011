"""One rank of a PyTorch job under DistributedDataParallel. Rank 0 prints the seconds that each epoch took."""

import argparse
import io
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler

import tensorweir
import tensorweir.torch

FEATURES = 1024


class SlowFile(io.BytesIO):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds

    def flush(self) -> None:
        time.sleep(self.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", help="a file by which the ranks find each other")
    parser.add_argument("rank", type=int)
    for name in ("decode", "compute", "save"):
        parser.add_argument(f"--{name}", type=float, default=0.0, help="seconds")
    args = parser.parse_args()

    def decode(sample: tensorweir.Sample) -> object:
        time.sleep(args.decode)
        return torch.frombuffer(bytearray(sample.data[:FEATURES]), dtype=torch.uint8).float()

    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{args.store}", rank=args.rank, world_size=2)
    model = DistributedDataParallel(torch.nn.Linear(FEATURES, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    data = tensorweir.Dataset([f"s3://data/{index:05}.bin" for index in range(160)], transform=decode)
    loader = tensorweir.torch.DataLoader(
        data, 2, sampler=DistributedSampler(data), num_workers=1, persistent_workers=True
    )
    for _ in range(2):
        start = time.perf_counter()
        for batch in loader:
            optimizer.zero_grad()
            time.sleep(0.03 + args.compute)
            (model(batch) - 1).square().mean().backward()
            optimizer.step()
            if args.save:
                torch.save(model.state_dict(), SlowFile(args.save))
        print(time.perf_counter() - start, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
