"""What spconv offers in `spconv.utils` and `spconv.pytorch.utils`."""

from voxen.spconv.boxes import rbbox_intersection, rbbox_iou
from voxen.spconv.voxels import (
    Point2VoxelCPU3d,
    PointToVoxel,
    VoxelGenerator,
    VoxelGeneratorV2,
    gather_features_by_pc_voxel_id,
)

__all__ = [
    "Point2VoxelCPU3d",
    "PointToVoxel",
    "VoxelGenerator",
    "VoxelGeneratorV2",
    "gather_features_by_pc_voxel_id",
    "rbbox_intersection",
    "rbbox_iou",
]
