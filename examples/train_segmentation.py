"""Trains a small U-Net to label simulated scenes, in MinkowskiEngine's API.

    python train_segmentation.py [--steps N] [--device cpu|cuda]
    torchrun --nproc-per-node 2 train_segmentation.py

Replace Scenes with your own data: each item is (voxel coordinates, features, labels).
"""

import argparse
import os
from typing import Any

import MinkowskiEngine as ME
import numpy as np
import torch
import torch.distributed as dist
from MinkowskiEngine.modules.resnet_block import BasicBlock
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

GROUND, POLE, BALL = range(3)
CLASSES = 3
IGNORED = -100
VOXEL_SIZE = 0.2
BATCH_SIZE = 2


class Scenes(Dataset[Any]):
    """Flat ground with poles and balls. The features say nothing: only shape tells them apart."""

    def __init__(self, count: int, seed: int) -> None:
        self.count = count
        self.seed = seed

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        random = np.random.default_rng([self.seed, index])
        parts = [(GROUND, random.uniform([-4, -4, 0], [4, 4, 0.05], (3000, 3)))]
        for x, y in random.uniform(-3, 3, (3, 2)):
            parts.append((POLE, random.uniform([x, y, 0], [x + 0.2, y + 0.2, 4], (300, 3))))
            around = random.normal(size=(600, 3))
            parts.append(
                (BALL, [y, -x, 1.5] + 0.7 * around / np.linalg.norm(around, axis=1)[:, None])
            )
        points = np.concatenate([part for _, part in parts])
        labels = np.concatenate([np.full(len(part), label) for label, part in parts])
        features = np.ones((len(points), 1), np.float32)
        return ME.utils.sparse_quantize(
            points, features, labels, ignore_label=IGNORED, quantization_size=VOXEL_SIZE
        )


def stage(layer: Any, in_channels: int, channels: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(
        layer(in_channels, channels, kernel_size=size, stride=stride, dimension=3),
        ME.MinkowskiBatchNorm(channels),
        ME.MinkowskiReLU(inplace=True),
        BasicBlock(channels, channels, dimension=3),
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = stage(ME.MinkowskiConvolution, 1, 16, size=5, stride=1)
        self.down = stage(ME.MinkowskiConvolution, 16, 32, size=2, stride=2)
        self.up = stage(ME.MinkowskiConvolutionTranspose, 32, 16, size=2, stride=2)
        self.head = ME.MinkowskiLinear(32, CLASSES)

    def forward(self, coordinates: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        skip = self.stem(ME.SparseTensor(features, coordinates))
        return self.head(ME.cat(self.up(self.down(skip)), skip)).F


def batches(scenes: Scenes, shared: bool) -> DataLoader[Any]:
    sampler: Any = DistributedSampler(scenes) if shared else None
    collate = ME.utils.batch_sparse_collate
    return DataLoader(scenes, BATCH_SIZE, sampler=sampler, num_workers=2, collate_fn=collate)


def accuracy(model: nn.Module, device: torch.device) -> float:
    right = total = 0
    with torch.no_grad():
        for coordinates, features, labels in batches(Scenes(4, seed=1), shared=False):
            guesses = model.eval()(coordinates.to(device), features.to(device)).argmax(1).cpu()
            right += int((guesses == labels).sum())
            total += int((labels != IGNORED).sum())
    return right / total


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small U-Net on simulated scenes.")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--device", default="cuda" if ME.is_cuda_available() else "cpu")
    options = parser.parse_args()

    device = torch.device(options.device)
    on_gpu, shared = device.type == "cuda", "RANK" in os.environ
    if shared and on_gpu:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    torch.manual_seed(0)
    model: nn.Module = UNet().to(device)
    trained = model
    if shared:
        dist.init_process_group("nccl" if on_gpu else "gloo")
        model = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(model)
        trained = nn.parallel.DistributedDataParallel(model)
    ranks, is_first = (dist.get_world_size(), dist.get_rank() == 0) if shared else (1, True)

    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scenes = Scenes(options.steps * BATCH_SIZE * ranks, seed=0)
    mixed = on_gpu and torch.cuda.get_device_capability(device) >= (8, 0)
    for step, (coordinates, features, labels) in enumerate(batches(scenes, shared), start=1):
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            logits = trained(coordinates.to(device), features.to(device))
            loss = nn.functional.cross_entropy(
                logits, labels.to(device).long(), ignore_index=IGNORED
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if is_first and step % 20 == 0:
            print(f"step {step}: loss {loss.item():.4f}")

    if is_first:
        print(f"accuracy on unseen scenes: {accuracy(model, device):.1%}")
    if shared:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
