"""Grouping points into voxels of a bounded grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxen._core.maps import Manager
from voxen._core.runtime import CPU, eager


class PointToVoxel:
    """Voxels are numbered by first appearance and keep their first points, on every device."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = CPU,
    ) -> None:
        size, limits = np.asarray(vsize_xyz, np.float32), np.asarray(coors_range_xyz, np.float32)
        self.ndim = len(size)
        if len(limits) != 2 * self.ndim or not (size > 0).all():
            raise ValueError(
                f"the voxel size is {size.tolist()} and the range {limits.tolist()}; give a "
                "positive size for each axis, and all lower limits before the upper ones"
            )
        grid = np.floor((limits[self.ndim :] - limits[: self.ndim]) / size + 0.5)
        if not ((grid >= 1) & (grid < 2**31)).all():
            raise ValueError(f"the range {limits.tolist()} has {grid.tolist()} voxels on its axes")
        if min(max_num_voxels, max_num_points_per_voxel) < 1:
            raise ValueError("max_num_voxels and max_num_points_per_voxel must be positive")
        self.grid_size = [int(cells) for cells in grid[::-1]]
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        self.device = torch.device(device)
        self._frame = torch.from_numpy(np.stack([limits[: self.ndim], size, grid]))

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Padded voxels [M, P, F], their indices [M, D] in the order z, y, x, and their counts."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def _cells(self, pc: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of the points within the grid, and their coordinates."""
        if pc.ndim != 2 or pc.shape[1] != self.num_point_features or pc.shape[1] < self.ndim:
            raise ValueError(
                f"the points have the shape {list(pc.shape)}, expected [N, "
                f"{self.num_point_features}] with {self.ndim} coordinates first"
            )
        if pc.device.type != self.device.type:
            raise ValueError(
                f"the points are on {pc.device}, but the generator is on {self.device}"
            )
        low, size, grid = self._frame.to(pc.device)
        cells = ((pc.detach()[:, : self.ndim].float() - low) / size).floor()
        inside = ((cells >= 0) & (cells < grid)).all(1).nonzero().flatten()
        return inside, torch.nn.functional.pad(cells[inside].int().flip(1), (1, 0))

    @eager
    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Also each point's voxel, or -1. `empty_mean` pads with a voxel's mean, not with zeros."""
        inside, cells = self._cells(pc)
        made, links = Manager(self.ndim, pc.device).insert(cells, (1,) * self.ndim)
        count, capacity = min(made.rows, self.max_num_voxels), self.max_num_points_per_voxel
        starts, voxel = links.indices("starts")[: count + 1], links.indices("inverse")
        counts = starts.diff().clamp(max=capacity)
        slots = torch.arange(capacity, device=pc.device)
        filled = (slots < counts[:, None])[..., None]
        members = (starts[:-1, None] + slots).clamp(max=len(inside) - 1)
        voxels = pc[inside[links.indices("members")[members]]].masked_fill(~filled, 0)
        if empty_mean:
            voxels = voxels.where(filled, voxels.sum(1, keepdim=True) / counts[:, None, None])
        ids = inside.new_full((len(pc),), -1)
        ids[inside] = voxel.masked_fill(voxel >= count, -1)
        return voxels, made.coordinates()[:count, 1:].contiguous(), counts.int(), ids


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Each point's row of per-voxel features."""
    invalid = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, invalid])[pc_voxel_id.to(seg_res_features.device)]


def _as_tensor(points: Any) -> Tensor:
    return torch.tensor(points if isinstance(points, np.ndarray) else points.numpy())


class Point2VoxelCPU3d(PointToVoxel):
    """Takes an array or anything with .numpy(), as cumm's tensors have, and returns the latter."""

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        return self(_as_tensor(points))

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[Tensor, ...]:
        return self(_as_tensor(points), empty_mean=True)


class VoxelGenerator:
    """From version 1, on NumPy arrays."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int = 20000,
        full_mean: bool = False,
    ) -> None:
        self.voxel_size = np.array(voxel_size, np.float32)
        self.point_cloud_range = np.array(point_cloud_range, np.float32)
        self.max_num_points_per_voxel = max_num_points
        self._max_voxels, self._full_mean = max_voxels, full_mean
        self.grid_size = np.array(self._generator(len(voxel_size), max_voxels).grid_size[::-1])

    def _generator(self, features: int, max_voxels: int) -> PointToVoxel:
        size, limits = self.voxel_size.tolist(), self.point_cloud_range.tolist()
        return PointToVoxel(size, limits, features, max_voxels, self.max_num_points_per_voxel)

    def generate(self, points: Any, max_voxels: int | None = None) -> Any:
        generator = self._generator(points.shape[-1], max_voxels or self._max_voxels)
        parts = generator(_as_tensor(points), empty_mean=self._full_mean)
        return tuple(part.numpy() for part in parts)


class VoxelGeneratorV2(VoxelGenerator):
    def generate(self, points: Any, max_voxels: int | None = None) -> Any:
        voxels, coordinates, counts = super().generate(points, max_voxels)
        mask = np.arange(self.max_num_points_per_voxel) < counts[:, None]
        return {
            "voxels": voxels,
            "coordinates": coordinates,
            "num_points_per_voxel": counts,
            "voxel_point_mask": mask[..., None].astype(voxels.dtype),
            "voxel_num": len(voxels),
        }
