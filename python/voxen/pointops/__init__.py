"""The searches of Pointcept's pointops, on the CPU too; see docs/companions.md.

An offset lists where each batch item ends.
"""

import sys
from typing import Any

import torch
from torch import Tensor

from voxen import ops
from voxen._core.functions import slice_rows
from voxen.ops._groups import borrowing_map

__all__ = [
    "batch2offset",
    "farthest_point_sampling",
    "grouping",
    "grouping2",
    "interpolation",
    "interpolation2",
    "knn_query",
    "knn_query_and_group",
    "offset2batch",
]

_NO_DISTANCE = 1e5  # Beside the index -1.


def _starts(offset: Tensor, like: Tensor) -> Tensor:
    return torch.nn.functional.pad(offset.to(like.device, torch.int64), (1, 0))


def offset2batch(offset: Tensor) -> Tensor:
    return torch.repeat_interleave(_starts(offset, offset).diff())


def batch2offset(batch: Tensor) -> Tensor:
    return batch.bincount().cumsum(0).int()


def knn_query(
    nsample: int, xyz: Tensor, offset: Tensor, new_xyz: Any = None, new_offset: Any = None
) -> tuple[Tensor, Tensor]:
    if new_xyz is None or new_offset is None:
        new_xyz, new_offset = xyz, offset
    rows, distances = ops.knn(xyz, new_xyz, nsample, _starts(offset, xyz), _starts(new_offset, xyz))
    return rows, distances.masked_fill_(rows < 0, _NO_DISTANCE)


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    return ops.farthest_points(xyz, _starts(new_offset, xyz).diff(), _starts(offset, xyz))


def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """[queries, neighbours, channels], with zeros for -1. Its gradient is repeatable."""
    if idx.numel() and not -1 <= int(idx.min()) <= int(idx.max()) < len(input):
        raise IndexError(f"idx ranges from {idx.min()} to {idx.max()}, for {len(input)} rows")
    rows = idx.to(torch.int32, copy=True).reshape(-1, 1)
    links = borrowing_map((len(input), len(rows)), input.device, rows)
    features = input.to(torch.promote_types(input.dtype, torch.float32))
    return slice_rows(features, links).view(*idx.shape, input.shape[1])


def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    features = grouping2(feat, idx)
    if not with_xyz:
        return features
    centres = (xyz if new_xyz is None else new_xyz)[:, None]
    return torch.cat([(grouping2(xyz, idx) - centres) * (idx >= 0)[..., None], features], -1)


def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Any = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: Any = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    if idx is None:
        idx = knn_query(nsample, xyz, offset, new_xyz, new_offset)[0]
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """The mean of the k nearest points' features, by the inverses of their distances."""
    rows, distances = knn_query(k, xyz, offset, new_xyz, new_offset)
    weights = (rows >= 0) / (distances + 1e-8)
    weights = weights / weights.sum(1, keepdim=True).clamp(min=torch.finfo(weights.dtype).tiny)
    return (grouping2(feat, rows) * weights[..., None]).sum(1)


interpolation2 = interpolation


def _register() -> None:
    sys.modules["pointops"] = sys.modules[__name__]
