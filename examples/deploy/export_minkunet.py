"""Trains a MinkUNet in PyTorch, and exports it for label.c and `voxen segment`.

    python export_minkunet.py FOLDER [--steps N]

It writes model.safetensors, and an unseen scene as scan.npy with PyTorch's labels in labels.txt.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import MinkowskiEngine as ME
import numpy as np
import torch
from MinkowskiEngine.modules.resnet_block import BasicBlock
from torch import nn

import voxen

CLASSES = ["ground", "pole"]
VOXEL_SIZE = 0.25


def unit(layer: Any, in_channels: int, channels: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(
        layer(in_channels, channels, size, stride, dimension=3),
        ME.MinkowskiBatchNorm(channels),
        ME.MinkowskiReLU(),
        BasicBlock(channels, channels, dimension=3),
    )


class MinkUNet(nn.Module):
    def __init__(self, in_channels: int, planes: tuple[int, ...] = (16, 32, 64)) -> None:
        super().__init__()
        down, up = ME.MinkowskiConvolution, ME.MinkowskiConvolutionTranspose
        self.stem = unit(down, in_channels, planes[0], 5, 1)
        self.downs, self.ups = nn.ModuleList(), nn.ModuleList()
        for fine, coarse in itertools.pairwise(planes):
            self.downs.append(unit(down, fine, coarse, 2, 2))
            self.ups.insert(0, unit(up, coarse if coarse == planes[-1] else 2 * coarse, fine, 2, 2))
        self.head = nn.Linear(2 * planes[0], len(CLASSES))

    def forward(self, x: Any) -> torch.Tensor:
        x, skips = self.stem(x), []
        for down in self.downs:
            skips.append(x)
            x = down(x)
        for up in self.ups:
            x = ME.cat(up(x), skips.pop())
        return self.head(x.F)


def scene(seed: int) -> tuple[Any, torch.Tensor]:
    random = np.random.default_rng(seed)
    parts = [random.uniform([-5, -5, 0], [5, 5, 0.1], (3000, 3))]
    for x, y in random.uniform(-4, 4, (5, 2)):
        parts.append(random.uniform([x, y, 0.3], [x + 0.2, y + 0.2, 4], (200, 3)))
    points = np.concatenate(parts).astype(np.float32)
    return points, (torch.arange(len(points)) >= len(parts[0])).long()


def scores_of(model: nn.Module, points: Any, device: str) -> torch.Tensor:
    """This preprocessing is what export() is told below."""
    features = torch.from_numpy(np.column_stack([np.ones_like(points[:, 2]), points[:, 2] / 4]))
    coordinates = ME.utils.batched_coordinates([np.floor(points / VOXEL_SIZE)])
    mean = ME.SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE
    x = ME.SparseTensor(features, coordinates, quantization_mode=mean, device=device)
    return model(x)[x.inverse_mapping]


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains and exports a small MinkUNet.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args()
    device = "cuda" if ME.is_cuda_available() else "cpu"
    torch.manual_seed(0)
    model = voxen.compile(MinkUNet(in_channels=2).to(device), strict=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for step in range(options.steps):
        points, labels = scene(step)
        optimizer.zero_grad()
        nn.functional.cross_entropy(scores_of(model, points, device), labels.to(device)).backward()
        optimizer.step()

    options.folder.mkdir(parents=True, exist_ok=True)
    features: Any = ["one", {"source": "z", "scale": 1 / 4}]
    path = options.folder / "model.safetensors"
    voxen.export(model, path, voxel_size=VOXEL_SIZE, features=features, classes=CLASSES)
    points, labels = scene(options.steps)
    guesses = scores_of(model.eval(), points, device).argmax(1).cpu()
    np.save(options.folder / "scan.npy", points)
    (options.folder / "labels.txt").write_text("".join(f"{CLASSES[each]}\n" for each in guesses))
    print(f"wrote {path}; accuracy on scan.npy: {(guesses == labels).float().mean():.1%}")


if __name__ == "__main__":
    main()
