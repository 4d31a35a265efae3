"""Dense bird's-eye views. `dim` and `offset` refer to the first three columns of `coords`."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from voxen._core import functions
from voxen._core.maps import PointMap
from voxen._core.runtime import eager
from voxen.torchsparse import dialect
from voxen.torchsparse.axes import make_ntuple
from voxen.torchsparse.tensor import SparseTensor


@eager
def _summed(features: Tensor, batch: Tensor, cells: Tensor, sizes: list[int]) -> Tensor:
    """[B, channels, *sizes[:2]], where a third axis goes into the channels."""
    if ((cells < 0) | (cells >= cells.new_tensor(sizes))).any():
        raise ValueError(f"the input has sites outside the layer's shape, here {sizes}")
    batches, places = int(batch.max()) + 1, batch
    for column, size in zip(cells.unbind(1), sizes, strict=True):
        places = places * size + column
    rows = torch.arange(len(places), dtype=torch.int32, device=places.device)
    links = PointMap.from_entries((batches * math.prod(sizes), len(rows)), places, rows)
    grid = functions.quantize(features, links, functions.Reduction.SUM)
    return grid.view(batches, *sizes[:2], -1).permute(0, 3, 1, 2).contiguous()


class _View(nn.Module):
    offset: Tensor
    shape: Tensor

    def __init__(self, shape: Any, offset: Any, dim: int) -> None:
        super().__init__()
        self.register_buffer("offset", torch.tensor([[*offset, 0]], dtype=torch.int32))
        self.register_buffer("shape", torch.tensor(make_ntuple(shape, 3), dtype=torch.int32))
        self.dim, self.bev_dims = dim, [axis for axis in range(3) if axis != dim]

    def _place(self, x: SparseTensor, axes: list[int], steps: Any) -> tuple[Tensor, Tensor, Any]:
        """Each row's batch index and cell, and the grid's sizes."""
        moved = (x.coords - self.offset).long()
        cells = moved[:, axes].div(moved.new_tensor(steps), rounding_mode="trunc")
        return moved[:, dialect.batch_column()], cells, self.shape[axes].tolist()


class ToBEVHeightCompression(_View):
    """Stacks the channels of all heights. Heights beyond the shape count as its first or last."""

    def __init__(self, channels: int, shape: Any, offset: Any = (0, 0, 0), dim: int = 1) -> None:
        super().__init__(shape, offset, dim)
        self.channels = channels

    def forward(self, input: SparseTensor) -> Tensor:
        axes = [*self.bev_dims, self.dim]
        batch, cells, sizes = self._place(input, axes, [input.stride[axis] for axis in axes])
        cells[:, 2].clamp_(0, sizes[2] - 1)
        return _summed(input.feats, batch, cells, sizes)


class ToDenseBEVConvolution(_View):
    """Multiplies each row by the matrix of its height, and sums over the heights."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        shape: Any,
        offset: Any = (0, 0, 0),
        dim: int = 1,
        bias: bool = False,
    ) -> None:
        super().__init__(shape, offset, dim)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.n_kernels = int(self.shape[dim])
        self.kernel = nn.Parameter(torch.empty(self.n_kernels, in_channels, out_channels))
        self.bias = nn.Parameter(torch.zeros(1, out_channels)) if bias else 0
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.kernel, -(self.in_channels**-0.5), self.in_channels**-0.5)

    def forward(self, input: SparseTensor) -> Tensor:
        step = input.stride[self.dim]
        matrices = self.kernel.index_select(0, input.coords[:, self.dim] // step)
        features = torch.einsum("ni,nio->no", input.feats, matrices) + self.bias
        return _summed(features, *self._place(input, self.bev_dims, step))
