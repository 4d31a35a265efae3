"""Local and global pooling."""

from typing import Any

import torch
from torch import Tensor

from voxen._core import functions
from voxen._core.functions import Reduction
from voxen._core.maps import PointMap
from voxen._core.runtime import eager
from voxen._core.symbols import deferred
from voxen.spconv.core import ConvAlgo, SparseConvTensor, check_sparse, per_axis
from voxen.spconv.modules import SparseModule
from voxen.spconv.pairing import pair
from voxen.spconv.shapes import Kind, Shape
from voxen.spconv.sites import Layout


class _Pool(SparseModule):
    """Reduces the active inputs in each window. A stride of None is the size."""

    _reduction: Reduction
    subm = False

    def __init__(
        self,
        ndim: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.ndim, self.subm = ndim, subm
        if record_voxel_count and not subm:
            self._record_voxel_count()
        self.kernel_size = per_axis(kernel_size, ndim, "kernel_size", 1)
        self.stride = per_axis(kernel_size if stride is None else stride, ndim, "stride", 1)
        self.padding = per_axis(padding, ndim, "padding", 0)
        self.dilation = per_axis(dilation, ndim, "dilation", 1)
        self.indice_key, self.algo = indice_key, algo

    @eager
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        source = check_sparse(input)
        size, stride, padding, dilation = map(
            tuple, (self.kernel_size, self.stride, self.padding, self.dilation)
        )
        shape = (
            Shape.submanifold(size, dilation)
            if self.subm
            else Shape(Kind.REGULAR, size, stride, padding, dilation)
        )
        kernel_map, out = pair(input, source, shape, self.indice_key)
        out.features = functions.pool(input.features, kernel_map, self._reduction, False)
        self._count_voxels(out)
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


class _WithAxes(_Pool):
    _ndim: int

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
        window = kernel_size, stride, padding, dilation
        super().__init__(self._ndim, *window, indice_key, False, algo, record_voxel_count, name)


class SparseMaxPool1d(_WithAxes, SparseMaxPool):
    _ndim = 1


class SparseMaxPool2d(_WithAxes, SparseMaxPool):
    _ndim = 2


class SparseMaxPool3d(_WithAxes, SparseMaxPool):
    _ndim = 3


class SparseMaxPool4d(_WithAxes, SparseMaxPool):
    _ndim = 4


class SparseAvgPool1d(_WithAxes, SparseAvgPool):
    _ndim = 1


class SparseAvgPool2d(_WithAxes, SparseAvgPool):
    _ndim = 2


class SparseAvgPool3d(_WithAxes, SparseAvgPool):
    _ndim = 3


class SparseAvgPool4d(_WithAxes, SparseAvgPool):
    _ndim = 4
