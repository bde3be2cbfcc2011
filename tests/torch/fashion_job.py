"""`fashion_job.py SOURCE` trains a torchvision model on PNGs in class folders, and prints the losses."""

import io
import json
import os
import sys

import torch
import torch.distributed as dist
import torchvision
from PIL import Image
from torchvision import transforms

import tensorweir
import tensorweir.torch

AUGMENT = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor()])


def decode(sample: tensorweir.Sample) -> tuple[torch.Tensor, int]:
    return AUGMENT(Image.open(io.BytesIO(sample.data)).convert("RGB")), int(sample.key[0])


def main(source: str) -> None:
    torch.manual_seed(1)
    torch.set_num_threads(1)
    model = torchvision.models.shufflenet_v2_x0_5(num_classes=10)
    if source.startswith("s3://") or source.endswith(".lock"):
        data, loader_class = tensorweir.Dataset(source, decode), tensorweir.torch.DataLoader
    else:
        data, loader_class = torchvision.datasets.ImageFolder(source, AUGMENT), torch.utils.data.DataLoader

    sampler = None
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
        model, sampler = (
            torch.nn.parallel.DistributedDataParallel(model),
            torch.utils.data.DistributedSampler(data),
        )
    loader = loader_class(data, batch_size=128, shuffle=sampler is None, sampler=sampler, num_workers=2)

    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    for epoch in range(2):
        if sampler is not None:
            sampler.set_epoch(epoch)
        for images, labels in loader:
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    print(json.dumps(losses))


if __name__ == "__main__":
    main(sys.argv[1])
