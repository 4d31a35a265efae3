"""Combining each row with the row of its batch item."""

import torch

from voxen._core import functions
from voxen._core.functions import Combination
from voxen._core.maps import Field, Map, Placement, PointMap
from voxen._core.runtime import eager
from voxen.minkowski.common import MinkowskiModuleBase, Operation
from voxen.minkowski.enums import BroadcastMode
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse
from voxen.minkowski.tensor import Tensor

_COMBINATIONS = {
    BroadcastMode.ELEMENTWISE_ADDITON: Combination.ADD,
    BroadcastMode.ELEMENTWISE_MULTIPLICATION: Combination.MULTIPLY,
}


def _by_item(
    manager: CoordinateManager, source: Map | Field, items: Map, features: torch.Tensor
) -> tuple[torch.Tensor, PointMap]:
    """The features of exactly the batch items that `source` has, and the links to them."""
    origin, point_map = manager._batches(source)
    if items is origin:
        return features, point_map
    chosen = items.locate(origin.coordinates(), Placement.EXACTLY)
    missing = origin.coordinates()[chosen.indices("inverse") < 0, 0].tolist()
    if missing:
        raise ValueError(
            f"input_glob has no row for the batch indices {missing}; it needs one row "
            "(index, 0, ..., 0) for each, as global pooling gives"
        )
    return functions.slice_rows(features, chosen), point_map


def _operand(tensor: Tensor, per_item: SparseTensor) -> tuple[torch.Tensor, PointMap]:
    if not isinstance(tensor, Tensor):
        check_sparse(tensor)
    items = check_sparse(per_item, "input_glob")
    return _by_item(tensor._manager, tensor._key._target, items, per_item._F)


class MinkowskiBroadcastFunction(Operation):
    @staticmethod
    @eager
    def apply(
        input_features: torch.Tensor,
        input_features_global: torch.Tensor,
        operation_type: BroadcastMode,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: CoordinateMapKey,
        coords_manager: CoordinateManager,
    ) -> torch.Tensor:
        source, items = coords_manager._find(in_coords_key), coords_manager._map(glob_coords_key)
        operand = _by_item(coords_manager, source, items, input_features_global)
        return functions.broadcast(input_features, *operand, _COMBINATIONS[operation_type])


class MinkowskiBroadcastBase(MinkowskiModuleBase):
    operation_type = BroadcastMode.ELEMENTWISE_ADDITON

    def __init__(
        self, operation_type: BroadcastMode | None = None, *, dimension: int | None = None
    ) -> None:
        super().__init__()
        if operation_type is not None:
            self.operation_type = BroadcastMode(operation_type)

    @eager
    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        operand = _operand(input, input_glob)
        how = _COMBINATIONS[self.operation_type]
        return input._with(functions.broadcast(input._F, *operand, how))


class MinkowskiBroadcastAddition(MinkowskiBroadcastBase):
    pass


class MinkowskiBroadcastMultiplication(MinkowskiBroadcastBase):
    operation_type = BroadcastMode.ELEMENTWISE_MULTIPLICATION


class MinkowskiBroadcast(MinkowskiBroadcastBase):
    """Gives each row that of its batch item."""

    @eager
    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        operand = _operand(input, input_glob)
        return input._with(functions.slice_rows(*operand))


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    """Appends to each row that of its batch item."""

    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        appended = super().forward(input, input_glob)._F
        return input._with(torch.cat([input._F, appended], dim=1))
