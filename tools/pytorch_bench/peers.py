"""The same layers and network, with the same weights, on whichever other engines are installed."""

import copy
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import MinkowskiEngine as ME
import torch
from MinkowskiEngine.modules.resnet_block import BasicBlock
from torch import Tensor, nn

from unet import UNet
from workloads import extent

# From features to features on fixed coordinates, and the weights that it learns.
Layer = tuple[Callable[[Tensor], Tensor], Tensor]


def installed(*names: str) -> list[str]:
    specs = [importlib.util.find_spec(name) for name in names]
    return [spec.name for spec in specs if spec and "_aliases" not in (spec.origin or "_aliases")]


def dense_kernel(conv: Any) -> Tensor:
    """[out, x, y, z, in]"""
    size = conv.kernel_generator.kernel_size[::-1]
    return (
        conv.kernel.detach().view(*size, *conv.kernel.shape[1:]).permute(4, 2, 1, 0, 3).contiguous()
    )


def flex_gemm_layer(conv: Any, coordinates: Tensor) -> Layer:
    convolve = importlib.import_module("flex_gemm.ops.spconv").sparse_submanifold_conv3d
    batches, *grid = extent(coordinates)
    shape = torch.Size([batches, conv.in_channels, *grid])
    weight = dense_kernel(conv).requires_grad_()
    bias = weight.new_zeros(conv.out_channels)  # Its backward pass needs one.
    zeros = weight.new_zeros((len(coordinates), conv.in_channels))
    cache = convolve(zeros, coordinates, shape, weight, bias)[1]
    return lambda x: convolve(x, coordinates, shape, weight, bias, cache)[0], weight


def cat(first: Any, second: Any) -> Any:
    return first.replace_feature(torch.cat([first.features, second.features], dim=1))


class Spconv:
    """spconv, or another package with its interface."""

    def __init__(self, name: str, coordinates: Tensor) -> None:
        self.api: Any = importlib.import_module(name if "." in name else f"{name}.pytorch")
        self.coordinates = coordinates
        self.extent = extent(coordinates)
        self.level = 0

    def tensor(self, features: Tensor) -> Any:
        return self.api.SparseConvTensor(
            features, self.coordinates, self.extent[1:], self.extent[0]
        )

    def convolution(self, conv: Any) -> nn.Module:
        """Layers must come in the order in which they run."""
        channels, size = (conv.in_channels, conv.out_channels), conv.kernel_generator.kernel_size
        if conv.use_mm:
            linear = nn.Linear(*channels, bias=conv.bias is not None)
            linear.weight.data = conv.kernel.detach().t().contiguous()
            if conv.bias is not None:
                linear.bias.data = conv.bias.detach()[0]
            return OnFeatures(linear)
        if conv.is_transpose:
            self.level -= 1
            layer = self.api.SparseInverseConv3d(*channels, size, f"down{self.level}", bias=False)
        elif conv.kernel_generator.requires_strided_coordinates:
            key = f"down{self.level}"
            layer = self.api.SparseConv3d(*channels, size, size, bias=False, indice_key=key)
            self.level += 1
        else:
            key = f"{size} at {self.level}"
            layer = self.api.SubMConv3d(*channels, size, bias=False, indice_key=key)
        layer.weight.data = dense_kernel(conv)
        return layer

    def convert(self, module: Any) -> nn.Module:
        if isinstance(module, (ME.MinkowskiConvolution, ME.MinkowskiConvolutionTranspose)):
            return self.convolution(module)
        if isinstance(module, ME.MinkowskiBatchNorm):
            return OnFeatures(module.bn)
        if isinstance(module, ME.MinkowskiReLU):
            return OnFeatures(module.module)
        for name, child in module.named_children():
            module.add_module(name, self.convert(child))
        return Residual(module) if isinstance(module, BasicBlock) else module

    def layer(self, conv: Any) -> Layer:
        layer: Any = self.convolution(conv)
        cached = layer(
            self.tensor(layer.weight.new_zeros((len(self.coordinates), conv.in_channels)))
        )
        return lambda features: layer(cached.replace_feature(features)).features, layer.weight

    def network(self, original: UNet) -> nn.Module:
        model = copy.deepcopy(original)
        self.convert(model.stem)
        for stride, stage in zip(model.strides, model.stages, strict=True):
            self.convert(stride)
            self.convert(stage)
        model.add_module("head", self.convert(model.head))
        return model

    def run(self, network: nn.Module, features: Tensor) -> Tensor:
        return network(self.tensor(features.to(next(network.parameters()).dtype)), cat).features


class OnFeatures(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Any) -> Any:
        return x.replace_feature(self.layer(x.features))


class Residual(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.branch = nn.Sequential(block.conv1, block.norm1, block.relu, block.conv2, block.norm2)
        self.shortcut = block.downsample

    def forward(self, x: Any) -> Any:
        out, added = self.branch(x), x if self.shortcut is None else self.shortcut(x)
        return out.replace_feature(out.features.add_(added.features).relu_())
