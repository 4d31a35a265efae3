"""Moving features between points and voxels. Negative indices link to nothing."""

from typing import Any

import torch
from torch import Tensor

from voxen._core import functions
from voxen._core.maps import PointMap
from voxen._core.runtime import eager
from voxen._core.symbols import deferred
from voxen.torchsparse import dialect


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype is torch.float64 else torch.float32


def _like_counts(recording: Any, step: Any, indices: Tensor, count: Any) -> Any:
    return recording.tensor(step, (recording.whole(count),), torch.int32, indices.device)


@deferred(_like_counts)
def _count(indices: Tensor, count: Any) -> Tensor:
    counts = indices.new_zeros(int(count) + 1, dtype=torch.int32)
    places = (indices.flatten().long() + 1).clamp_(min=0)
    return counts.index_add_(0, places, counts.new_ones(1).expand(len(places)))[1:]


def spcount(coords: Tensor, num: Any) -> Tensor:
    """int32 [num]: how often each index occurs."""
    return _count(coords, num)


def _like_rows(recording: Any, step: Any, features: Tensor, _: Tensor, rows: Tensor) -> Any:
    shape = rows.shape[0], features.shape[1]
    return recording.tensor(step, shape, features.dtype, features.device)


@deferred(_like_rows)
def _voxelize(features: Tensor, indices: Tensor, counts: Tensor) -> Tensor:
    indices = indices.flatten().long()
    if len(indices) != len(features):
        raise ValueError(f"feats has {len(features)} rows, but there are {len(indices)} indices")
    points = ((indices >= 0) & (indices < len(counts))).nonzero()[:, 0]
    voxels = indices[points]
    divisors = counts[voxels].to(_wide(features.dtype))
    weights = divisors.reciprocal().masked_fill_(divisors == 0, 0)
    links = PointMap.from_entries((len(counts), len(features)), voxels.int(), points.int(), weights)
    return functions.quantize(features, links, functions.Reduction.SUM)


@eager
def spvoxelize(feats: Tensor, coords: Tensor, counts: Tensor) -> Tensor:
    """The sum of each voxel's points over its count. `coords` holds each point's voxel."""
    return _voxelize(feats, coords, counts)


@deferred(_like_rows)
def _devoxelize(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    if indices.shape != weights.shape or indices.shape[1:] != (8,):
        raise ValueError(
            f"the indices and weights have the shapes {list(indices.shape)} and "
            f"{list(weights.shape)}, but both must be [points, 8]"
        )
    points, corners = (indices >= 0).nonzero(as_tuple=True)
    voxels, kept = indices[points, corners], weights.detach()[points, corners]
    shape, kept = (len(features), len(indices)), kept.to(_wide(features.dtype))
    links = PointMap.from_entries(shape, voxels.int(), points.int(), kept)
    return functions.interpolate(features, links)


@eager
def spdevoxelize(feats: Tensor, coords: Tensor, weights: Tensor) -> Tensor:
    """Each point's weighted sum of the eight voxels in `coords`. The weights get no gradient."""
    return _devoxelize(feats, coords, weights)


def _like_weights(recording: Any, step: Any, coords: Tensor, indices: Tensor, _: Any) -> Any:
    return recording.tensor(step, indices.shape, _wide(coords.dtype), coords.device)


@deferred(_like_weights)
def _trilinear(coords: Tensor, indices: Tensor, scale: float) -> Tensor:
    expected = (8, len(coords)) if dialect.is_legacy else (len(coords), 8)
    if indices.shape != expected:
        raise ValueError(
            f"idx_query has the shape {list(indices.shape)}, not {list(expected)}; {dialect.hint()}"
        )
    points = coords.detach()[:, :3].to(_wide(coords.dtype))
    low = (points / scale).floor() * scale
    x, y, z = torch.stack([low + scale - points, points - low]).unbind(2)
    weights = (x[:, None, None] * y[:, None] * z).flatten(0, 2) / scale**3
    weights.masked_fill_((indices if dialect.is_legacy else indices.T) == -1, 0)
    weights /= weights.sum(0) + 1e-8
    return weights if dialect.is_legacy else weights.T.contiguous()


def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """Trilinear weights for the first three columns, which sum to 1 over the corners that exist.

    Like `idx_query`, they are [8, N] in 1.4 and [N, 8] in 2.1.
    """
    return _trilinear(coords, idx_query, scale)
