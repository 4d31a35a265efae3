"""Pruning and unions."""

import torch

from voxen._core import functions
from voxen._core.functions import Combination
from voxen._core.runtime import eager
from voxen.minkowski.common import MinkowskiModuleBase, Operation
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse, unite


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
        source = coords_manager._map(in_coords_key)
        kept, target = functions.prune(in_feat, mask, source, coords_manager._core)
        if out_coords_key is not None:
            out_coords_key._bind(target)
        return kept


class MinkowskiPruning(MinkowskiModuleBase):
    """Keeps, in order, the rows whose mask is true."""

    @eager
    def forward(self, input: SparseTensor, mask: torch.Tensor) -> SparseTensor:
        source = check_sparse(input)
        return input._moved(*functions.prune(input._F, mask, source, input._manager._core))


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
