import subprocess
import sys

import MinkowskiEngine as ME
import pytest
import torch
from MinkowskiEngine.modules.resnet_block import BasicBlock
from MinkowskiEngine.modules.senet_block import SELayer
from torch import nn


def need_pytorch(version, purpose):
    if torch.__version__ < version:
        pytest.skip(f"{purpose} needs PyTorch {version}")


def sites(rows, dims=3, side=8, batches=2):
    """Distinct coordinates in random order."""
    cells = torch.randperm(batches * side**dims)[:rows]
    columns = [cells // side**axis % side for axis in range(dims)]
    return torch.stack([cells // side**dims, *columns], dim=1).int()


def cloud(device, rows=200, channels=4, dtype=torch.float32, manager=None, **shape):
    features = torch.randn(rows, channels, dtype=dtype).to(device).requires_grad_()
    return ME.SparseTensor(features, sites(rows, **shape), coordinate_manager=manager)


def line(device, xs, values, **options):
    """One channel at points along one axis."""
    coordinates = torch.tensor([[0, x] for x in xs], dtype=torch.int32).reshape(-1, 2)
    features = torch.tensor(values, dtype=torch.float32, device=device).reshape(-1, 1)
    return ME.SparseTensor(features.requires_grad_(), coordinates, **options)


def like(tensor, features):
    return ME.SparseTensor(
        features,
        coordinate_map_key=tensor.coordinate_map_key,
        coordinate_manager=tensor.coordinate_manager,
    )


def values(tensor):
    return getattr(tensor, "F", tensor).flatten().tolist()


def gradients(model, loss):
    return torch.autograd.grad(loss, list(model.parameters()))


def same_bits(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class UNet(nn.Module):
    """Small, but with a layer of every kind that has its own backward pass."""

    def __init__(self, channels=4):
        super().__init__()
        self.stem = nn.Sequential(
            ME.MinkowskiConvolution(channels, 16, 3, dimension=3),
            ME.MinkowskiBatchNorm(16),
            ME.MinkowskiReLU(inplace=True),
        )
        self.coarse = nn.Sequential(
            ME.MinkowskiConvolution(16, 32, 2, stride=2, bias=True, dimension=3),
            BasicBlock(32, 32, dimension=3),
            ME.MinkowskiAvgPooling(3, dimension=3),
            SELayer(32, reduction=4),
            ME.MinkowskiChannelwiseConvolution(32, 3, dimension=3),
            ME.MinkowskiInstanceNorm(32),
            ME.MinkowskiConvolutionTranspose(32, 16, 2, stride=2, dimension=3),
        )
        self.head = ME.MinkowskiConvolution(32, 5, 1, bias=True, dimension=3)

    def forward(self, x):
        skip = self.stem(x)
        return self.head(ME.cat(skip, self.coarse(skip)))
