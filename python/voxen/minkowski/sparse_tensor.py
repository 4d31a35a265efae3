"""Features on a coordinate map."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import torch

from voxen._core import functions
from voxen._core.functions import Combination
from voxen._core.maps import Map, Placement, PointMap
from voxen._core.runtime import eager
from voxen._core.symbols import THREAD, deferred, needs_gradient
from voxen.minkowski import dense
from voxen.minkowski.common import PerAxis
from voxen.minkowski.enums import (
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    SparseTensorQuantizationMode,
)
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager, real_points
from voxen.minkowski.state import default_manager
from voxen.minkowski.tensor import REDUCTIONS, Tensor

if TYPE_CHECKING:
    from voxen.minkowski.field import TensorField


def merge(features: torch.Tensor, point_map: PointMap, mode: Any) -> torch.Tensor:
    if mode not in REDUCTIONS:
        raise ValueError(
            f"quantization_mode {mode.name} cannot merge the points of a voxel; use "
            "RANDOM_SUBSAMPLE, UNWEIGHTED_AVERAGE, UNWEIGHTED_SUM or MAX_POOL, or a field's splat()"
        )
    return functions.quantize(features, point_map, REDUCTIONS[mode])


_INDICES = "unique", "inverse"


@deferred(lambda recording, step, _, __, device: recording.tensor(step, [None], torch.long, device))
def _index(merged: PointMap, part: str, device: torch.device) -> torch.Tensor:
    return merged.indices(part).to(device)


def _either(value: Any, old_spelling: Any) -> Any:
    return old_spelling if value is None else value


class SparseTensor(Tensor):
    """Features at distinct integer coordinates.

    Give `coordinates`, [rows, 1 + D] with the batch index first, or else the key and the manager
    of a map. Rows keep their order, and duplicates are merged by `quantization_mode`.
    """

    quantization_mode = SparseTensorQuantizationMode.RANDOM_SUBSAMPLE
    _merged: Any = None  # If built from coordinates: their PointMap, or its unique and inverse.

    @eager
    def __init__(
        self,
        features: Any = None,
        coordinates: torch.Tensor | None = None,
        tensor_stride: PerAxis = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode = quantization_mode,
        allocator_type: GPUMemoryAllocatorType | None = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
        requires_grad: bool | None = None,
        device: Any = None,
        *,
        feats: torch.Tensor | None = None,
        coords: torch.Tensor | None = None,
        coords_key: CoordinateMapKey | None = None,
        coords_manager: CoordinateManager | None = None,
    ) -> None:
        self._prepare(_either(features, feats), quantization_mode, requires_grad, device)
        coordinates = _either(coordinates, coords)
        key = _either(coordinate_map_key, coords_key)
        manager = _either(coordinate_manager, coords_manager)
        if coordinates is None:
            self._attach(manager, key)
            return
        if key is not None:
            raise ValueError("give either coordinates or coordinate_map_key, not both")
        if THREAD.recording is not None:
            THREAD.recording.construct(self, coordinates, manager, tensor_stride)
            return
        coordinates = self._read_coordinates(coordinates)
        if coordinates.is_floating_point():
            warnings.warn(
                "the coordinates are rounded down to int32; use a TensorField to keep fractions",
                stacklevel=4,
            )
        self._manager = manager or default_manager(coordinates.shape[1] - 1, minkowski_algorithm)
        self._F, self._key = self._insert(coordinates, self._F, tensor_stride, "")

    def _insert(
        self, coordinates: torch.Tensor, features: torch.Tensor, stride: PerAxis, name: str
    ) -> tuple[torch.Tensor, CoordinateMapKey]:
        made, point_map = self._manager._insert(coordinates, stride, name)
        if point_map.voxels < point_map.points:
            features = merge(features, point_map, self.quantization_mode)
        self._merged = point_map
        return features, CoordinateMapKey._of(made)

    @eager
    def initialize_coordinates(
        self, coordinates: torch.Tensor, features: torch.Tensor, coordinate_map_key: Any
    ) -> tuple[torch.Tensor, torch.Tensor, CoordinateMapKey]:
        """Inserts coordinates under a key, and returns them and the features without duplicates."""
        features, key = self._insert(coordinates, features, *coordinate_map_key.get_key())
        return key._target.coordinates(), features, key

    @staticmethod
    def _on(features: torch.Tensor, manager: CoordinateManager, target: Map) -> SparseTensor:
        tensor = object.__new__(SparseTensor)
        tensor._F, tensor._manager, tensor._key = features, manager, CoordinateMapKey._of(target)
        return tensor

    def _with(self, features: torch.Tensor) -> Any:
        tensor = object.__new__(SparseTensor)
        tensor._F, tensor._manager, tensor._key = features, self._manager, self._key
        return tensor

    def _moved(self, features: torch.Tensor, target: Map) -> SparseTensor:
        if target is self._key._target:
            return self._with(features)
        return SparseTensor._on(features, self._manager, target)

    @staticmethod
    def _look_up(manager: CoordinateManager, key: CoordinateMapKey) -> Map:
        return manager._map(key)

    @eager
    def _read_points(self) -> torch.Tensor:
        return self._key._target.coordinates()

    @property
    def coordinate_map_key(self) -> CoordinateMapKey:
        return self._key

    @coordinate_map_key.setter
    def coordinate_map_key(self, key: CoordinateMapKey) -> None:
        self._key, self._C = CoordinateMapKey._of(self._manager._map(key)), None

    @property
    def tensor_stride(self) -> list[int]:
        return self._key.get_tensor_stride()

    @tensor_stride.setter
    def tensor_stride(self, stride: PerAxis) -> None:
        self._key = CoordinateMapKey._of(self._manager._insert(self._read_points(), stride)[0])

    @eager
    def _indices(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self._merged is None:
            raise AttributeError(
                "only a tensor that was built from coordinates has unique_index and inverse_mapping"
            )
        if type(self._merged) is not tuple:
            self._merged = tuple(_index(self._merged, part, self.device) for part in _INDICES)
        return self._merged[0].to(self.device), self._merged[1].to(self.device)

    @property
    def unique_index(self) -> torch.Tensor:
        """The first of the given rows that went to each row."""
        return self._indices()[0]

    @property
    def inverse_mapping(self) -> torch.Tensor:
        """The row to which each given row went."""
        return self._indices()[1]

    def _combine(self, other: Any, how: Combination) -> Any:
        if isinstance(other, SparseTensor) and other._key._target is not self._key._target:
            self._check_manager(other)
            maps = [self._key._target, other._key._target]
            return self._moved(*unite(self._manager, maps, [self._F, other._F], how))
        return super()._combine(other, how)

    # Conversions

    @eager
    def dense(
        self, shape: Any = None, min_coordinate: Any = None, contract_stride: bool = True
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The tensor [B, C, X1, ..., XD], its first cell's coordinate, and the tensor stride."""
        return dense.to_dense(self._F, self._key._target, shape, min_coordinate, contract_stride)

    @eager
    def sparse(
        self, min_coords: Any = None, max_coords: Any = None, contract_coords: bool = True
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The COO tensor [B, X1, ..., XD, C], its first cell in its own units, and the stride."""
        return dense.to_coo(self._F, self._key._target, min_coords, max_coords, contract_coords)

    @eager
    def slice(self, X: TensorField | SparseTensor) -> TensorField:
        """Gives each point of a field the row of its cell, or undoes a sparse tensor's merging."""
        if not isinstance(X, Tensor):
            raise TypeError(f"X must be a TensorField or a SparseTensor, not {type(X).__name__}")
        return X._sliced_from(self)

    def cat_slice(self, X: TensorField | SparseTensor) -> TensorField:
        """As slice(), followed by the channels of `X`."""
        sliced = self.slice(X)
        own = X._F[X.inverse_mapping] if isinstance(X, SparseTensor) else X._F
        return sliced._with(torch.cat([sliced._F, own], dim=1))

    @eager
    def interpolate(self, X: TensorField) -> TensorField:
        """The multilinear interpolation at a field's points."""
        if not isinstance(X, Tensor) or isinstance(X, SparseTensor):
            raise TypeError(f"X must be a TensorField, not {type(X).__name__}")
        moves = X._C is not None and needs_gradient(X._C)
        return X._with(self.features_at_coordinates(X.C if moves else X._key._target.points))

    @eager
    def features_at_coordinates(self, query_coordinates: torch.Tensor) -> torch.Tensor:
        """The multilinear interpolation at points [Q, 1 + D]. Absent corners count as zero."""
        self._manager._accept(query_coordinates)
        source = self._key._target
        corners = source.locate(real_points(query_coordinates, self._F), Placement.AT_CORNERS)
        return functions.interpolate_at(self._F, corners, query_coordinates, source.key[0])

    def __getstate__(self) -> dict[str, Any]:
        merged = None if self._merged is None else self._indices()
        return {**self.__dict__, "_C": None, "_key": self._key._target, "_merged": merged}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._key = CoordinateMapKey._of(self._manager._restore(state["_key"]))


@eager
def unite(
    manager: CoordinateManager, maps: list[Map], features: list[torch.Tensor], how: Combination
) -> tuple[torch.Tensor, Map]:
    return functions.unite(features[0], features[1:], maps, manager._core, how)


def check_sparse(tensor: Any, name: str = "input") -> Map:
    """The map of a layer's argument."""
    if not isinstance(tensor, SparseTensor):
        remedy = "call .sparse() on it" if isinstance(tensor, Tensor) else "build one first"
        raise TypeError(f"{name} must be a SparseTensor, not {type(tensor).__name__}; {remedy}")
    return tensor._key._target


def output_map(tensor: SparseTensor, coordinates: Any) -> Map | None:
    """The map that a layer's second argument asks for."""
    if coordinates is None:
        return None
    if isinstance(coordinates, SparseTensor):
        tensor._check_manager(coordinates)
        return coordinates._key._target
    if isinstance(coordinates, CoordinateMapKey):
        return tensor._manager._map(coordinates) if coordinates.is_key_set() else None
    if isinstance(coordinates, torch.Tensor):
        return tensor._manager._insert(coordinates.to(tensor.device))[0]
    raise TypeError(
        "coordinates must be a SparseTensor, a CoordinateMapKey or a torch.Tensor, not "
        + type(coordinates).__name__
    )
