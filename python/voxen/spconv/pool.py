"""Local and global pooling."""

from typing import Any

import torch
from torch import Tensor

from voxen._core import functions
from voxen._core.functions import Reduction
from voxen._core.maps import PointMap
from voxen._core.runtime import eager
from voxen._core.symbols import deferred
from voxen.spconv.core import ConvAlgo, SparseConvTensor, check_sparse
from voxen.spconv.modules import SparseModule
from voxen.spconv.pairing import Kind, Shape, pair, per_axis
from voxen.spconv.sites import Layout


class _Pool(SparseModule):
    """Reduces the active inputs in each window. The stride is the size, unless it is given."""

    _ndim: int
    _reduction: Reduction

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.ndim = ndim = self._ndim
        self.kernel_size = per_axis(kernel_size, ndim, "kernel_size", 1)
        self.stride = per_axis(kernel_size if stride is None else stride, ndim, "stride", 1)
        self.padding = per_axis(padding, ndim, "padding", 0)
        self.dilation = per_axis(dilation, ndim, "dilation", 1)
        self.indice_key, self.algo = indice_key, algo

    @eager
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        source = check_sparse(input)
        window = map(tuple, (self.kernel_size, self.stride, self.padding, self.dilation))
        kernel_map, out = pair(input, source, Shape(Kind.REGULAR, *window), self.indice_key)
        out.features = functions.pool(input.features, kernel_map, self._reduction, False)
        return out

    def extra_repr(self) -> str:
        return (
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, "
            f"dilation={self.dilation}"
        )


class SparseMaxPool(_Pool):
    """Every input that equals the maximum gets the whole gradient."""

    _reduction = Reduction.MAX_TIES


class SparseAvgPool(_Pool):
    _reduction = Reduction.MEAN


def _like_items(recording: Any, step: Any, features: Tensor, layout: Layout, _: Reduction) -> Any:
    shape = layout.extent[0], features.shape[1]
    return recording.tensor(step, shape, features.dtype, features.device)


@deferred(_like_items)
def _reduce_items(features: Tensor, layout: Layout, reduction: Reduction) -> Tensor:
    items = layout.map.coordinates()[:, 0]
    rows = torch.arange(len(items), dtype=torch.int32, device=items.device)
    point_map = PointMap.from_entries((layout.extent[0], len(items)), items, rows)
    return functions.quantize(features, point_map, reduction)


class _GlobalPool(SparseModule):
    """Gives a plain tensor [batch_size, C], with zeros for an item without rows."""

    _reduction: Reduction

    @eager
    def forward(self, input: SparseConvTensor) -> Tensor:
        return _reduce_items(input.features, check_sparse(input), self._reduction)


class SparseGlobalMaxPool(_GlobalPool):
    _reduction = Reduction.MAX


class SparseGlobalAvgPool(_GlobalPool):
    _reduction = Reduction.MEAN


class SparseMaxPool1d(SparseMaxPool):
    _ndim = 1


class SparseMaxPool2d(SparseMaxPool):
    _ndim = 2


class SparseMaxPool3d(SparseMaxPool):
    _ndim = 3


class SparseMaxPool4d(SparseMaxPool):
    _ndim = 4


class SparseAvgPool1d(SparseAvgPool):
    _ndim = 1


class SparseAvgPool2d(SparseAvgPool):
    _ndim = 2


class SparseAvgPool3d(SparseAvgPool):
    _ndim = 3


class SparseAvgPool4d(SparseAvgPool):
    _ndim = 4
