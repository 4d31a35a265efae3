"""OpenPCDet's VoxelResBackBone8x from a checkout, on each package with spconv's interface."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from voxen import spconv

# The settings of OpenPCDet's KITTI detectors.
VOXEL_SIZE, POINT_RANGE = (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)
GRID = np.array([1408, 1600, 40])
CHANNELS, MOST_VOXELS, MOST_POINTS = 4, 40000, 5


def voxelized(folder: Path) -> dict[str, Any]:
    points = torch.from_numpy(np.fromfile(folder / "kitti_000000.bin", "<f4")).view(-1, CHANNELS)
    limits = CHANNELS, MOST_VOXELS, MOST_POINTS
    voxels, cells, counts = spconv.utils.PointToVoxel(VOXEL_SIZE, POINT_RANGE, *limits)(points)
    return {
        "voxel_features": (voxels.sum(1) / counts[:, None]).cuda(),
        "voxel_coords": nn.functional.pad(cells, (1, 0)).cuda(),
        "batch_size": 1,
    }


def _build(checkout: Path, root: str, api: ModuleType) -> nn.Module:
    """Imports the one file under a root of its own, without the packages' compiled parts."""
    for package in ("", ".models", ".models.backbones_3d", ".utils", ".utils.spconv_utils"):
        module = sys.modules[root + package] = ModuleType(root + package)
        module.__path__ = [str(checkout / f"pcdet{package}".replace(".", "/"))]
    vars(module).update(spconv=api, replace_feature=lambda x, rows: x.replace_feature(rows))
    source = importlib.import_module(f"{root}.models.backbones_3d.spconv_backbone")
    return source.VoxelResBackBone8x({}, CHANNELS, GRID).cuda()


def backbones(checkout: Path, others: Sequence[str]) -> dict[str, nn.Module]:
    """All have the same weights."""
    models = {"voxen": _build(checkout, "pcdet_on_voxen", spconv)}
    for name in others:
        models[name] = _build(
            checkout, f"pcdet_on_{name}", importlib.import_module(f"{name}.pytorch")
        )
        models[name].load_state_dict(models["voxen"].state_dict())
    return models


def encode(model: nn.Module, batch: dict[str, Any]) -> Any:
    features = batch["voxel_features"].to(next(model.parameters()).dtype)
    return model(batch | {"voxel_features": features})["encoded_spconv_tensor"]
