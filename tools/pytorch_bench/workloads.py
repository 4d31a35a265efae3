"""The clouds of docs/performance.md, as coordinates that no engine finds negative."""

from pathlib import Path
from typing import Any

import MinkowskiEngine as ME
import numpy as np
import torch
from torch import Tensor

COARSEST_STRIDE = 16
SWEEPS = 10


def read_points(path: Path, columns: int) -> Any:
    rows = np.load(path) if path.suffix == ".npy" else np.fromfile(path, "<f4")
    return rows.reshape(-1, columns)[:, :3]


def turned(points: Any, degrees: float) -> Any:
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (points @ np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])).astype("f4")


def voxels(clouds: list[Any], size: Any) -> Tensor:
    cells = [ME.utils.sparse_quantize(cloud, quantization_size=size) for cloud in clouds]
    coordinates = ME.utils.batched_coordinates(cells)
    return coordinates - coordinates.amin(0) // COARSEST_STRIDE * COARSEST_STRIDE


def kitti(folder: Path) -> Tensor:
    return voxels([read_points(folder / "kitti_000000.bin", 4)], 0.05)


def stream(folder: Path) -> list[Tensor]:
    """The scan turned by eight angles, which gives eight different sets of voxels."""
    scan = read_points(folder / "kitti_000000.bin", 4)
    return [voxels([turned(scan, degrees)], 0.05) for degrees in range(0, 88, 11)]


def street(folder: Path) -> Tensor:
    return voxels([read_points(folder / "street.npy", 3)], 0.1)


def room4(folder: Path) -> Tensor:
    room = read_points(folder / "scannet.bin", 6)
    return voxels([turned(room, degrees) for degrees in (0, 30, 60, 90)], 0.05)


def sweeps(folder: Path) -> Tensor:
    """Ten copies of the scan, each a little further along, with time as the fourth axis."""
    scan = read_points(folder / "kitti_000000.bin", 4)
    moved = [
        np.column_stack([scan + np.array([0.07, 0.02, 0]) * t, np.full(len(scan), t)])
        for t in range(SWEEPS)
    ]
    return voxels([np.concatenate(moved)], [0.1, 0.1, 0.1, 1])


def matches(folder: Path) -> Tensor:
    """Each point of the scan beside its place in a turned copy, as registration networks see it."""
    scan = read_points(folder / "kitti_000000.bin", 4)
    return voxels([np.column_stack([scan, turned(scan, 30)])], 0.1)


def extent(coordinates: Tensor) -> list[int]:
    """The batch size, and a grid that every stride divides."""
    highest = coordinates.amax(0).tolist()
    return [highest[0] + 1, *((x // COARSEST_STRIDE + 1) * COARSEST_STRIDE for x in highest[1:])]


def random_features(coordinates: Tensor, channels: int) -> Tensor:
    return torch.randn(len(coordinates), channels, device=coordinates.device)
