"""Residual blocks."""

from torch import nn

from voxen.minkowski.common import PerAxis
from voxen.minkowski.convolution import MinkowskiConvolution
from voxen.minkowski.normalization import MinkowskiBatchNorm
from voxen.minkowski.pointwise import MinkowskiReLU
from voxen.minkowski.sparse_tensor import SparseTensor


class _Residual(nn.Module):
    downsample: nn.Module | None
    relu: nn.Module

    def _branch(self, x: SparseTensor) -> SparseTensor:
        raise NotImplementedError

    def forward(self, x: SparseTensor) -> SparseTensor:
        out = self._branch(x)
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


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

    def _branch(self, x: SparseTensor) -> SparseTensor:
        x = self.relu(self.norm1(self.conv1(x)))
        return self.norm2(self.conv2(x))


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

    def _branch(self, x: SparseTensor) -> SparseTensor:
        x = self.relu(self.norm1(self.conv1(x)))
        x = self.relu(self.norm2(self.conv2(x)))
        return self.norm3(self.conv3(x))
