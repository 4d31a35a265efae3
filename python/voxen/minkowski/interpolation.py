"""Multilinear interpolation."""

from typing import Any

from torch import Tensor

from voxen._core import functions
from voxen._core.maps import Placement
from voxen._core.runtime import eager
from voxen.minkowski.common import MinkowskiModuleBase, Operation
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager, interpolation_entries, real_points
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse


class MinkowskiInterpolationFunction(Operation):
    @staticmethod
    @eager
    def apply(
        input_features: Tensor,
        tfield: Tensor,
        in_coordinate_map_key: CoordinateMapKey,
        coordinate_manager: CoordinateManager,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The features, and the input row, query row and weight of each corner that exists."""
        coordinate_manager._accept(tfield)
        source = coordinate_manager._map(in_coordinate_map_key)
        corners = source.locate(real_points(tfield, input_features), Placement.AT_CORNERS)
        features = functions.interpolate_at(input_features, corners, tfield, source.key[0])
        return features, *interpolation_entries(corners)


class MinkowskiInterpolation(MinkowskiModuleBase):
    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map = return_kernel_map
        self.return_weights = return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> Any:
        """The features at `tfield`; then, if asked for, (in_map, out_map) and the weights."""
        check_sparse(input)
        if not self.return_kernel_map and not self.return_weights:
            return input.features_at_coordinates(tfield)
        features, in_map, out_map, weights = MinkowskiInterpolationFunction.apply(
            input._F, tfield, input._key, input._manager
        )
        kernel_map = [(in_map, out_map)] if self.return_kernel_map else []
        return features, *kernel_map, *([weights] if self.return_weights else [])
