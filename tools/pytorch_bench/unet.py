"""The benchmarked networks, in MinkowskiEngine's API and with its residual block."""

from typing import Any, NamedTuple

import MinkowskiEngine as ME
from MinkowskiEngine.modules.resnet_block import BasicBlock
from torch import nn

LEVELS = 4


class Shape(NamedTuple):
    dims: int
    in_channels: int
    stem_channels: int
    classes: int
    planes: tuple[int, ...]
    blocks: tuple[int, ...]

    def in_space(self, size: int) -> list[int]:
        """Stems and strides leave time alone."""
        return [size] * 3 + [1] * (self.dims - 3)


MINKUNET34C = Shape(3, 4, 32, 20, (32, 64, 128, 256, 256, 128, 96, 96), (2, 3, 4, 6, 2, 2, 2, 2))
MOS4D = Shape(4, 1, 8, 3, (8, 16, 32, 64, 64, 32, 16, 8), (1,) * 8)


def unit(layer: Any, shape: Shape, channels: tuple[int, int], size: int, stride: int) -> nn.Module:
    return nn.Sequential(
        layer(*channels, shape.in_space(size), shape.in_space(stride), dimension=shape.dims),
        ME.MinkowskiBatchNorm(channels[1]),
        ME.MinkowskiReLU(inplace=True),
    )


def blocks(dims: int, in_channels: int, channels: int, count: int) -> nn.Module:
    shortcut = None
    if in_channels != channels:
        projection = ME.MinkowskiConvolution(in_channels, channels, 1, dimension=dims)
        shortcut = nn.Sequential(projection, ME.MinkowskiBatchNorm(channels))
    first = BasicBlock(in_channels, channels, downsample=shortcut, dimension=dims)
    others = [BasicBlock(channels, channels, dimension=dims) for _ in range(count - 1)]
    return nn.Sequential(first, *others)


class UNet(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        down, up = ME.MinkowskiConvolution, ME.MinkowskiConvolutionTranspose
        channels, skips = shape.stem_channels, []
        self.stem = unit(down, shape, (shape.in_channels, channels), 5, 1)
        self.strides, self.stages = nn.ModuleList(), nn.ModuleList()
        for stage, (planes, count) in enumerate(zip(shape.planes, shape.blocks, strict=True)):
            if stage < LEVELS:
                skips.append(channels)
                self.strides.append(unit(down, shape, (channels, channels), 2, 2))
            else:
                self.strides.append(unit(up, shape, (channels, planes), 2, 2))
                channels = planes + skips.pop()
            self.stages.append(blocks(shape.dims, channels, planes, count))
            channels = planes
        self.head = down(channels, shape.classes, 1, bias=True, dimension=shape.dims)

    def forward(self, x: Any, cat: Any = ME.cat) -> Any:
        x, skips = self.stem(x), []
        for index, (stride, stage) in enumerate(zip(self.strides, self.stages, strict=True)):
            if index < LEVELS:
                skips.append(x)
                x = stride(x)
            else:
                x = cat(stride(x), skips.pop())
            x = stage(x)
        return self.head(x)
