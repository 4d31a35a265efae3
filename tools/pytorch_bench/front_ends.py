"""One MinkUNet34C in the spconv and the TorchSparse front end, each written as its users do."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import MinkowskiEngine as ME
import torch
from MinkowskiEngine.modules.resnet_block import BasicBlock
from torch import Tensor, nn

import peers
from timing import Work, check_agreement, in_turns, print_times
from unet import MINKUNET34C, UNet
from voxen import spconv, torchsparse
from voxen.torchsparse import nn as spnn
from workloads import extent, random_features


class SpconvBlock(spconv.SparseModule):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut, self.relu = branch, shortcut, nn.ReLU(True)

    def forward(self, x: Any) -> Any:
        out = self.branch(x)
        return out.replace_feature(self.relu(out.features + self.shortcut(x).features))


class TorchSparseBlock(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut, self.relu = branch, shortcut, spnn.ReLU(True)

    def forward(self, x: Any) -> Any:
        return self.relu(self.branch(x) + self.shortcut(x))


class InSpconv(peers.Spconv):
    block: Any = SpconvBlock
    sequence: Any = spconv.SparseSequential

    def convert(self, module: Any) -> nn.Module:
        if isinstance(module, BasicBlock):
            branch = module.conv1, module.norm1, module.relu, module.conv2, module.norm2
            shortcut = module.downsample or nn.Identity()
            return self.block(self.convert(nn.Sequential(*branch)), self.convert(shortcut))
        if isinstance(module, nn.Sequential):
            return self.sequence(*map(self.convert, module))
        return self.single(module)

    def single(self, module: Any) -> nn.Module:
        if isinstance(module, ME.MinkowskiBatchNorm):
            return module.bn
        if isinstance(module, ME.MinkowskiReLU):
            return module.module
        if isinstance(module, nn.Identity):
            return module
        if not module.use_mm:
            return self.convolution(module)
        layer = self.api.SubMConv3d(*module.kernel.shape, 1, bias=module.bias is not None)
        return with_weights(layer, module.kernel, module.bias)


class InTorchSparse(InSpconv):
    block, sequence = TorchSparseBlock, nn.Sequential

    def single(self, module: Any) -> nn.Module:
        if isinstance(module, ME.MinkowskiBatchNorm):
            return with_weights(spnn.BatchNorm(module.bn.num_features), *module.parameters())
        if isinstance(module, ME.MinkowskiReLU):
            return spnn.ReLU(True)
        if isinstance(module, nn.Identity):
            return module
        size, kernel = module.kernel_generator.kernel_size[0], module.kernel
        if size == 2:  # Here z varies fastest.
            kernel = peers.dense_kernel(module).movedim(0, -1)
        options = {"bias": module.bias is not None, "transposed": module.is_transpose}
        layer = spnn.Conv3d(*kernel.shape[-2:], size, 2 if size == 2 else 1, **options)
        return with_weights(layer, kernel, module.bias)


def with_weights(layer: nn.Module, *weights: Any) -> nn.Module:
    for parameter, given in zip(layer.parameters(), weights, strict=False):
        parameter.data = given.detach().reshape(parameter.shape).contiguous()
    return layer


def converted(original: UNet, api: InSpconv) -> UNet:
    model = copy.deepcopy(original)
    model.stem = api.convert(model.stem)
    for index, (stride, stage) in enumerate(zip(model.strides, model.stages, strict=True)):
        model.strides[index], model.stages[index] = api.convert(stride), api.convert(stage)
    model.add_module("head", api.convert(model.head))
    return model.to(api.coordinates.device)


def forward_passes(scan: Tensor) -> dict[str, tuple[nn.Module, Callable[[], Tensor]]]:
    """Every pass starts from coordinates that have no maps."""
    # Without a voxel in the far corner, TorchSparse would cut sites that the others keep.
    coordinates = torch.cat([scan, scan.new_tensor([extent(scan)]) - 1])
    features = random_features(coordinates, MINKUNET34C.in_channels)
    original, api = UNet(MINKUNET34C).to(scan.device), InSpconv("voxen.spconv", coordinates)
    first, second = (
        converted(original, each) for each in (api, InTorchSparse("voxen.spconv", scan))
    )
    third = copy.deepcopy(second)  # With the same one, it would find the host's caches warm.

    def run(model: nn.Module, spatial_range: Any) -> Tensor:
        x = torchsparse.SparseTensor(features, coordinates, spatial_range=spatial_range)
        return model(x, lambda *both: torchsparse.cat(both)).feats

    return {
        "spconv": (first, lambda: first(api.tensor(features), peers.cat).features),
        "torchsparse": (second, functools.partial(run, second, api.extent)),
        "torchsparse without spatial_range": (third, functools.partial(run, third, None)),
    }


def report_front_ends(scan: Tensor) -> None:
    passes = forward_passes(scan)
    labels = torch.randint(MINKUNET34C.classes, (len(scan) + 1,), device=scan.device)
    autocast = torch.autocast("cuda", torch.float16)

    def train(model: nn.Module, forward: Callable[[], Tensor]) -> None:
        model.zero_grad()
        nn.functional.cross_entropy(autocast(forward)().float(), labels).backward()

    works: dict[str, Work] = {name: torch.no_grad()(autocast(f)) for name, (_, f) in passes.items()}
    for name, work in works.items():
        check_agreement(name, work(), works["spconv"]())
    steps: dict[str, Work] = {name: functools.partial(train, *p) for name, p in passes.items()}
    for title, timed in ("inference", works), ("training", steps):
        for model, _ in passes.values():
            model.train(timed is steps)
        print_times(f"MinkUNet34C f16 {title}", "us", in_turns(timed))
