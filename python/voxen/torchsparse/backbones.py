"""TorchSparse's ready-made networks, with the module names of its checkpoints."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from voxen.torchsparse.axes import ONES, make_ntuple
from voxen.torchsparse.conv import Conv3d
from voxen.torchsparse.operators import cat
from voxen.torchsparse.rows import BatchNorm, ReLU
from voxen.torchsparse.tensor import SparseTensor


def _normed(before: int, after: int, size: Any, stride: Any = 1, **options: Any) -> list[nn.Module]:
    return [Conv3d(before, after, size, stride, **options), BatchNorm(after)]


class SparseConvBlock(nn.Sequential):
    _transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        dilation: int = 1,
    ) -> None:
        layer = in_channels, out_channels, kernel_size, stride
        super().__init__(
            *_normed(*layer, dilation=dilation, transposed=self._transposed), ReLU(True)
        )


class SparseConvTransposeBlock(SparseConvBlock):
    _transposed = True


class SparseResBlock(nn.Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        first = SparseConvBlock(in_channels, out_channels, kernel_size, stride, dilation)
        second = _normed(out_channels, out_channels, kernel_size, dilation=dilation)
        self.main = nn.Sequential(*first, *second)
        self.shortcut: nn.Module = nn.Identity()
        if in_channels != out_channels or make_ntuple(stride, 3) != ONES:
            self.shortcut = nn.Sequential(*_normed(in_channels, out_channels, 1, stride))
        self.relu = ReLU(True)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return self.relu(self.main(x) + self.shortcut(x))


def _two_blocks(before: int, after: int) -> list[nn.Module]:
    return [SparseResBlock(before, after, 3), SparseResBlock(after, after, 3)]


class SparseResUNet(nn.Module):
    """Returns the stem's result, each encoder's, and then each decoder's."""

    def __init__(
        self,
        stem_channels: int,
        encoder_channels: Sequence[int],
        decoder_channels: Sequence[int],
        *,
        in_channels: int = 4,
        width_multiplier: float = 1.0,
    ) -> None:
        super().__init__()
        width, skipped = int(stem_channels * width_multiplier), []
        stem = *SparseConvBlock(in_channels, width, 3), *SparseConvBlock(width, width, 3)
        self.stem = nn.Sequential(*stem)
        self.encoders: Any = nn.ModuleList()
        self.decoders: Any = nn.ModuleList()
        for after in (int(each * width_multiplier) for each in encoder_channels):
            down = SparseConvBlock(width, width, 2, 2)
            self.encoders.append(nn.Sequential(down, *_two_blocks(width, after)))
            skipped.append(width)
            width = after
        for after in (int(each * width_multiplier) for each in decoder_channels):
            up = SparseConvTransposeBlock(width, after, 2, 2)
            fuse = nn.Sequential(*_two_blocks(after + skipped.pop(), after))
            self.decoders.append(nn.ModuleDict({"upsample": up, "fuse": fuse}))
            width = after

    def forward(self, x: SparseTensor) -> list[SparseTensor]:
        results = [self.stem(x)]
        for encoder in self.encoders:
            results.append(encoder(results[-1]))
        for decoder, skipped in zip(self.decoders, results[-2::-1], strict=False):
            results.append(decoder["fuse"](cat([decoder["upsample"](results[-1]), skipped])))
        return results


class SparseResUNet42(SparseResUNet):
    def __init__(self, **options: Any) -> None:
        super().__init__(32, (32, 64, 128, 256), (256, 128, 96, 96), **options)


class SparseResNet(nn.ModuleList):
    """Returns each stage's result. A stage is (blocks, channels, kernel_size, stride)."""

    def __init__(
        self, blocks: Sequence[Any], *, in_channels: int = 4, width_multiplier: float = 1.0
    ) -> None:
        super().__init__()
        for count, channels, size, stride in blocks:
            width = int(channels * width_multiplier)
            first = SparseConvBlock(in_channels, width, size, stride)
            others = (SparseResBlock(width, width, size) for _ in range(count - 1))
            self.append(nn.Sequential(first, *others))
            in_channels = width

    def forward(self, x: SparseTensor) -> list[SparseTensor]:
        results = [x]
        for stage in self:
            results.append(stage(results[-1]))
        return results[1:]


class SparseResNet21D(SparseResNet):
    def __init__(self, **options: Any) -> None:
        stages = [(3, 16, 3, 1), *((3, channels, 3, 2) for channels in (32, 64, 128))]
        super().__init__([*stages, (1, 128, (1, 3, 1), (1, 2, 1))], **options)
