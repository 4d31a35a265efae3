"""Features at real-valued points."""

from __future__ import annotations

from typing import Any

import torch

from voxen._core import functions
from voxen._core.containers import allow_loading
from voxen._core.functions import Reduction
from voxen._core.maps import Field, Placement
from voxen._core.runtime import eager
from voxen._core.symbols import THREAD
from voxen.minkowski.common import PerAxis
from voxen.minkowski.enums import (
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    SparseTensorQuantizationMode,
)
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager, real_points
from voxen.minkowski.sparse_tensor import SparseTensor, merge
from voxen.minkowski.state import default_manager
from voxen.minkowski.tensor import Tensor


class TensorField(Tensor):
    """Features at points, which may share a voxel. The points are stored as float32."""

    quantization_mode = SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE

    @eager
    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: PerAxis = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode = quantization_mode,
        allocator_type: GPUMemoryAllocatorType | None = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        self._prepare(features, quantization_mode, requires_grad, device)
        if coordinates is None:
            self._attach(coordinate_manager, coordinate_field_map_key)
            return
        if coordinate_field_map_key is not None:
            raise ValueError("give either coordinates or coordinate_field_map_key, not both")
        if THREAD.recording is not None:
            THREAD.recording.construct(self, coordinates, coordinate_manager, tensor_stride)
            return
        self._C = points = self._read_coordinates(coordinates)
        dimension = points.shape[1] - 1
        self._manager = coordinate_manager or default_manager(dimension, minkowski_algorithm)
        self._key = self._manager.insert_field(points, tensor_stride)
        self._key._target.note_copy(points)

    @staticmethod
    def _on(
        features: torch.Tensor, manager: CoordinateManager, points: Field, mode: Any
    ) -> TensorField:
        field = object.__new__(TensorField)
        field._F, field._manager, field._key = features, manager, CoordinateMapKey._of(points)
        field.quantization_mode = mode
        return field

    def _with(self, features: torch.Tensor) -> Any:
        field = object.__new__(TensorField)
        field._F, field._manager, field._key = features, self._manager, self._key
        field.quantization_mode, field._C = self.quantization_mode, self._C
        return field

    @staticmethod
    def _look_up(manager: CoordinateManager, key: CoordinateMapKey) -> Field:
        return manager._field(key)

    def _read_points(self) -> torch.Tensor:
        field = self._key._target
        return field.note_copy(field.points.clone())

    @property
    def coordinate_field_map_key(self) -> CoordinateMapKey:
        return self._key

    @property
    def tensor_stride(self) -> list[int]:
        return self._key.get_tensor_stride()

    @eager
    def sparse(
        self,
        tensor_stride: PerAxis = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: SparseTensorQuantizationMode | None = None,
    ) -> SparseTensor:
        """Merges the points of each cell, on a new map or on the one that has the key."""
        manager, field = self._manager, self._key._target
        if coordinate_map_key is None:
            target = manager._voxelize(field, tensor_stride)
        else:
            target = manager._map(coordinate_map_key)
        mode = self.quantization_mode if quantization_mode is None else quantization_mode
        features = merge(self._F, field.cells_in(target), SparseTensorQuantizationMode(mode))
        return SparseTensor._on(features, manager, target)

    @eager
    def splat(self) -> SparseTensor:
        """Adds each point's features to its 2^D corners, with the weights of interpolation."""
        points = real_points(self._key._target.points, self._F)
        target, corners = self._manager._core.insert(points, [1] * self.D, corners=True)
        features = functions.quantize(self._F, corners, Reduction.SUM)
        return SparseTensor._on(features, self._manager, target)

    def _sliced_from(self, voxels: SparseTensor) -> TensorField:
        cells = self._key._target.cells_in(voxels._key._target)
        return self._with(functions.slice_rows(voxels._F, cells))

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> torch.Tensor:
        """The row of each point's cell in that map, or -1."""
        return self._manager.get_field_to_sparse_map(self._key, sparse_tensor_map_key)[1]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_key": (self._key._target.points, self.tensor_stride)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        points, stride = state["_key"]
        # Fields that shared their points when they were pickled share that tensor now.
        key = getattr(points, "_restored_as", None) or self._manager.insert_field(points, stride)
        self._key = points._restored_as = key


allow_loading(SparseTensor, TensorField, CoordinateManager, CoordinateMapKey)
allow_loading(MinkowskiAlgorithm, SparseTensorQuantizationMode)


def _unmerge(points: SparseTensor, voxels: SparseTensor) -> TensorField:
    field = TensorField(
        points._F.new_empty((len(points.inverse_mapping), 0)),
        points._read_points()[points.inverse_mapping],
        coordinate_manager=points._manager,
        quantization_mode=points.quantization_mode,
    )
    # Integers beyond 2^24 do not survive as the field's float32 points.
    cells = voxels._key._target.locate(field.C, Placement.IN_CELL)
    return field._with(functions.slice_rows(voxels._F, cells))


SparseTensor._sliced_from = _unmerge  # type: ignore[method-assign, assignment]
