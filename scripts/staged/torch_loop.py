"""An ordinary PyTorch job that reads with boto3. It prints the seconds that each epoch took."""

import argparse
import os
import time
from functools import cache
from typing import Any

import boto3
import torch
from botocore.config import Config
from torch.utils.data import DataLoader

import tensorweir

FEATURES = 1024


@cache
def client(endpoint: str, pid: int) -> Any:  # noqa: ANN401
    """One for each process, since a client does not survive a fork."""
    keys = {"aws_access_key_id": "staged", "aws_secret_access_key": "staged"}
    return boto3.client("s3", "us-east-1", endpoint_url=endpoint, config=Config(proxies={}), **keys)


class Files:
    def __init__(self, endpoint: str, count: int, decode_seconds: float, *, spins: bool) -> None:
        self.endpoint, self.count, self.decode_seconds, self.spins = endpoint, count, decode_seconds, spins

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> object:
        reply = client(self.endpoint, os.getpid()).get_object(Bucket="data", Key=f"{index:05}.bin")
        pixels = bytearray(reply["Body"].read()[:FEATURES])
        end = time.process_time() + self.decode_seconds
        while self.spins and time.process_time() < end:
            pass
        time.sleep(0 if self.spins else self.decode_seconds)
        return torch.frombuffer(pixels, dtype=torch.uint8).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("endpoint", "dashboard"):
        parser.add_argument(name)
    for name in ("files", "epochs"):
        parser.add_argument(name, type=int)
    for name in ("decode_seconds", "compute_seconds"):
        parser.add_argument(name, type=float)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--spin", action="store_true", help="decode on the processor, and not by sleeping")
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Linear(FEATURES, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    files = Files(args.endpoint, args.files, args.decode_seconds, spins=args.spin)
    loader = DataLoader(files, batch_size=2, shuffle=True, num_workers=args.workers, persistent_workers=True)
    for _ in range(args.epochs):
        start = time.perf_counter()
        for batch in tensorweir.watch(loader, address=args.dashboard):
            optimizer.zero_grad()
            loss = (model(batch) - 1).square().mean()
            loss.backward()
            optimizer.step()
            time.sleep(args.compute_seconds)
            tensorweir.report(loss=loss.item())
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
