"""Residual blocks."""

from typing import Any

from torch import nn

from voxen._core.runtime import is_plain
from voxen.minkowski.chain import chain
from voxen.minkowski.common import PerAxis
from voxen.minkowski.convolution import MinkowskiConvolution
from voxen.minkowski.normalization import MinkowskiBatchNorm
from voxen.minkowski.pointwise import MinkowskiReLU
from voxen.minkowski.sparse_tensor import SparseTensor


class _Residual(nn.Module):
    downsample: Any

    def _shortcut(self, x: SparseTensor) -> SparseTensor:
        layers = self.downsample
        if layers is None:
            return x
        if is_plain(layers, nn.Sequential) and len(layers._modules) == 2:
            return chain(x, *layers._modules.values())
        return layers(x)


class BasicBlock(_Residual):
    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        self.conv1 = MinkowskiConvolution(
            inplanes, planes, 3, stride, dilation, dimension=dimension
        )
        self.norm1 = MinkowskiBatchNorm(planes, momentum=bn_momentum)
        self.conv2 = MinkowskiConvolution(planes, planes, 3, 1, dilation, dimension=dimension)
        self.norm2 = MinkowskiBatchNorm(planes, momentum=bn_momentum)
        self.relu = MinkowskiReLU(inplace=True)
        self.downsample = downsample

    def forward(self, x: SparseTensor) -> SparseTensor:
        relu = self.relu
        out = chain(x, self.conv1, self.norm1, relu)
        return chain(out, self.conv2, self.norm2, relu, self._shortcut(x))


class Bottleneck(_Residual):
    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        self.conv1 = MinkowskiConvolution(inplanes, planes, 1, dimension=dimension)
        self.norm1 = MinkowskiBatchNorm(planes, momentum=bn_momentum)
        self.conv2 = MinkowskiConvolution(planes, planes, 3, stride, dilation, dimension=dimension)
        self.norm2 = MinkowskiBatchNorm(planes, momentum=bn_momentum)
        self.conv3 = MinkowskiConvolution(planes, planes * self.expansion, 1, dimension=dimension)
        self.norm3 = MinkowskiBatchNorm(planes * self.expansion, momentum=bn_momentum)
        self.relu = MinkowskiReLU(inplace=True)
        self.downsample = downsample

    def forward(self, x: SparseTensor) -> SparseTensor:
        relu = self.relu
        out = chain(x, self.conv1, self.norm1, relu)
        out = chain(out, self.conv2, self.norm2, relu)
        return chain(out, self.conv3, self.norm3, relu, self._shortcut(x))
