"""Residual blocks with channel attention."""

from torch import nn

from voxen.minkowski.broadcast import MinkowskiBroadcastMultiplication
from voxen.minkowski.chain import chain
from voxen.minkowski.common import PerAxis
from voxen.minkowski.modules.resnet_block import BasicBlock, Bottleneck
from voxen.minkowski.pointwise import MinkowskiLinear, MinkowskiReLU, MinkowskiSigmoid
from voxen.minkowski.pooling import MinkowskiGlobalPooling
from voxen.minkowski.sparse_tensor import SparseTensor


class SELayer(nn.Module):
    """Scales each channel by a gate that is computed from its batch item's average."""

    def __init__(self, channel: int, reduction: int = 16, D: int = -1) -> None:
        super().__init__()
        self.fc = nn.Sequential(
            MinkowskiLinear(channel, channel // reduction),
            MinkowskiReLU(inplace=True),
            MinkowskiLinear(channel // reduction, channel),
            MinkowskiSigmoid(),
        )
        self.pooling = MinkowskiGlobalPooling()
        self.broadcast_mul = MinkowskiBroadcastMultiplication()

    def forward(self, x: SparseTensor) -> SparseTensor:
        return self.broadcast_mul(x, self.fc(self.pooling(x)))


class SEBasicBlock(BasicBlock):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        downsample: nn.Module | None = None,
        reduction: int = 16,
        D: int = -1,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes, reduction, D)

    def forward(self, x: SparseTensor) -> SparseTensor:
        out = chain(x, self.conv1, self.norm1, self.relu)
        return self.relu(self.se(chain(out, self.conv2, self.norm2)) + self._shortcut(x))


class SEBottleneck(Bottleneck):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        downsample: nn.Module | None = None,
        D: int = 3,
        reduction: int = 16,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes * self.expansion, reduction, D)

    def forward(self, x: SparseTensor) -> SparseTensor:
        out = chain(x, self.conv1, self.norm1, self.relu)
        out = chain(out, self.conv2, self.norm2, self.relu)
        return self.relu(self.se(chain(out, self.conv3, self.norm3)) + self._shortcut(x))
