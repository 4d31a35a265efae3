"""Reading a sparse volume at arbitrary points."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxen._core.functions import interpolate, slice_rows
from voxen._core.maps import Map, Placement, PointMap
from voxen._core.runtime import eager
from voxen._core.symbols import deferred
from voxen.flex_gemm.volumes import extent_of, layout_of, one_row_per_site
from voxen.ops._groups import borrowing_map
from voxen.spconv.sites import Extent

_OUTSIDE = -2.0  # No voxel is near a point with this coordinate.


def set_hashmap_ratio(ratio: float) -> None:
    """Has no effect: the engine sizes its own tables."""


def _with_batches(points: Tensor) -> Tensor:
    batches = torch.arange(len(points), dtype=points.dtype, device=points.device)
    return torch.cat([batches[:, None, None].expand(-1, points.shape[1], 1), points], 2).view(-1, 4)


def _corners(volume: Map, points: Tensor, voxels: int) -> PointMap:
    """A voxel's value lies at its centre. The weights of the corners that exist sum to 1."""
    located = volume.locate(_with_batches(points - 0.5), Placement.AT_CORNERS)
    rows = located.read("inverse")
    weights = located.read("weights").masked_fill_(rows < 0, 0)
    weights /= weights.sum(1, keepdim=True, dtype=weights.dtype).clamp_(min=1e-12)
    return borrowing_map((voxels, len(rows)), rows.device, rows, weights)


def _like_samples(recording: Any, step: Any, feats: Tensor, *rest: Any) -> Any:
    sizes = *rest[2].shape[:2], feats.shape[1]
    return recording.tensor(step, sizes, feats.dtype, feats.device)


@deferred(_like_samples)
def _sample(feats: Tensor, coords: Tensor, extent: Extent, grid: Tensor, mode: str) -> Tensor:
    volume = layout_of(coords, extent).map
    feats = one_row_per_site(feats, volume)
    points = grid.detach().to(torch.promote_types(grid.dtype, torch.float32))
    points = points.nan_to_num(_OUTSIDE).clamp_(_OUTSIDE, max(extent[1:]) - _OUTSIDE)
    if mode == "nearest":  # Towards zero, so the first cell reaches down to -1.
        located = volume.locate(_with_batches(points.int()), Placement.EXACTLY)
        samples = slice_rows(feats, located)
    else:
        samples = interpolate(feats, _corners(volume, points, len(feats)))
    return samples.view(*grid.shape[:2], feats.shape[1])


@eager
def grid_sample_3d(
    feats: Tensor, coords: Tensor, shape: Sequence[int], grid: Tensor, mode: str = "trilinear"
) -> Tensor:
    """[batch, points, channels] at `grid`, which is [batch, points, 3] in units of voxels.

    `mode` is "trilinear" or "nearest". A point without voxels gets zeros. `grid` has no gradient.
    """
    if mode not in ("nearest", "trilinear"):
        raise ValueError(f"mode is {mode!r}; use 'trilinear' or 'nearest'")
    if grid.ndim != 3 or grid.shape[2] != 3:
        raise ValueError(f"grid has the shape {list(grid.shape)}, not [batch, points, 3]")
    return _sample(feats, coords, extent_of(shape), grid, mode)
