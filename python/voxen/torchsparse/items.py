"""Layers that work on each batch item as a whole."""

from typing import Any

from torch import Tensor, nn

from voxen._core.functions import Reduction, quantize, slice_rows
from voxen._core.maps import Map
from voxen._core.runtime import eager
from voxen._core.symbols import deferred
from voxen.torchsparse.sites import is_exporting
from voxen.torchsparse.tensor import SparseTensor, check_sparse


def _like_items(recording: Any, step: Any, pooled: Tensor, _: Map) -> Any:
    return recording.tensor(step, (None, pooled.shape[1]), pooled.dtype, pooled.device)


@deferred(_like_items)
def _by_batch_index(pooled: Tensor, origin: Map) -> Tensor:
    """Adds zeros for the items that have no rows."""
    indices = origin.coordinates()[:, 0].long()
    count = int(indices[-1]) + 1 if len(indices) else 0
    if count == len(pooled):
        return pooled
    return pooled.new_zeros((count, pooled.shape[1])).index_copy(0, indices, pooled)


@eager
def _pool(x: SparseTensor, reduction: Reduction) -> Tensor:
    check_sparse(x)
    level, features = x._on_map()
    origin, items = level.core.batches(level.map)
    pooled = quantize(features, items, reduction)
    return pooled if is_exporting() else _by_batch_index(pooled, origin)


def global_avg_pool(inputs: SparseTensor) -> Tensor:
    return _pool(inputs, Reduction.MEAN)


def global_max_pool(inputs: SparseTensor) -> Tensor:
    return _pool(inputs, Reduction.MAX)


class GlobalAvgPool(nn.Module):
    def forward(self, input: SparseTensor) -> Tensor:
        return global_avg_pool(input)


class GlobalMaxPool(nn.Module):
    def forward(self, input: SparseTensor) -> Tensor:
        return global_max_pool(input)


@eager
def _group_norm(norm: nn.GroupNorm, x: SparseTensor) -> SparseTensor:
    check_sparse(x)
    level, features = x._on_map()
    if features.shape[1] != norm.num_channels:
        raise ValueError(
            f"the input has {features.shape[1]} channels, but num_channels is {norm.num_channels}"
        )
    items = level.core.batches(level.map)[1]
    width = norm.num_channels // norm.num_groups

    def mean(values: Tensor) -> Tensor:
        groups = quantize(values, items, Reduction.MEAN).unflatten(1, (-1, width)).mean(2)
        return slice_rows(groups.repeat_interleave(width, dim=1), items)

    wide = features.float() if features.element_size() < 4 else features
    centred = wide - mean(wide)
    out = centred * (mean(centred * centred) + norm.eps).rsqrt()
    if norm.affine:
        out = out * norm.weight + norm.bias
    return x._with(out.to(features.dtype), level)


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Any) -> Any:
        return _group_norm(self, input)
