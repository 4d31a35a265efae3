"""Pruning and unions."""

import torch

from voxen._core import functions
from voxen._core.functions import Combination
from voxen._core.maps import Map
from voxen._core.runtime import eager
from voxen.minkowski.common import MinkowskiModuleBase, Operation
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse, unite


def _prune(
    manager: CoordinateManager, source: Map, features: torch.Tensor, mask: torch.Tensor
) -> tuple[torch.Tensor, Map]:
    if not isinstance(mask, torch.Tensor) or mask.dtype not in (torch.bool, torch.uint8):
        raise TypeError("mask must be a torch.Tensor of bool; convert it with .bool()")
    if mask.numel() != source.rows:
        raise ValueError(f"mask has {mask.numel()} values, but the input has {source.rows} rows")
    target, links = manager._core.prune(source, mask.to(features.device, torch.bool))
    return functions.slice_rows(features, links), target


class MinkowskiPruningFunction(Operation):
    @staticmethod
    @eager
    def apply(
        in_feat: torch.Tensor,
        mask: torch.Tensor,
        in_coords_key: CoordinateMapKey,
        out_coords_key: CoordinateMapKey | None,
        coords_manager: CoordinateManager,
    ) -> torch.Tensor:
        kept, target = _prune(coords_manager, coords_manager._map(in_coords_key), in_feat, mask)
        if out_coords_key is not None:
            out_coords_key._bind(target)
        return kept


class MinkowskiPruning(MinkowskiModuleBase):
    """Keeps, in order, the rows whose mask is true."""

    @eager
    def forward(self, input: SparseTensor, mask: torch.Tensor) -> SparseTensor:
        source = check_sparse(input)
        return input._moved(*_prune(input._manager, source, input._F, mask))


class MinkowskiUnionFunction(Operation):
    @staticmethod
    def apply(
        in_coords_keys: list[CoordinateMapKey],
        out_coords_key: CoordinateMapKey | None,
        coordinate_manager: CoordinateManager,
        *in_feats: torch.Tensor,
    ) -> torch.Tensor:
        maps = [coordinate_manager._map(key) for key in in_coords_keys]
        total, target = unite(coordinate_manager, maps, list(in_feats), Combination.ADD)
        if out_coords_key is not None:
            out_coords_key._bind(target)
        return total


class MinkowskiUnion(MinkowskiModuleBase):
    """Adds its inputs on the union of their coordinates: the first's rows, then the new ones."""

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        if not inputs:
            raise ValueError("give at least one tensor")
        maps = [check_sparse(each) for each in inputs]
        first = inputs[0]
        for other in inputs:
            first._check_manager(other)
        features = [each._F for each in inputs]
        return first._moved(*unite(first._manager, maps, features, Combination.ADD))
