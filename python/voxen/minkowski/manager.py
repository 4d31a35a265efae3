"""The coordinate manager: maps and fields under their keys."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor

from voxen._core.maps import (
    GENERATED_ID_MARK,
    Field,
    KernelMap,
    Key,
    Manager,
    Map,
    Placement,
    PointMap,
    StoredMap,
    Window,
    as_int32,
)
from voxen._core.runtime import eager
from voxen._core.symbols import THREAD
from voxen.minkowski.common import PerAxis, check_dimension, convert_to_int_list, positive_axes
from voxen.minkowski.enums import (
    CoordinateMapType,
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    RegionType,
)
from voxen.minkowski.items import Items, items_of
from voxen.minkowski.kernels import KernelGenerator
from voxen.minkowski.keys import CoordinateMapKey


def real_points(points: Tensor, features: Tensor | None = None) -> Tensor:
    """Points in a type that interpolation takes: float64 if they or the features are."""
    if THREAD.recording is not None:  # The engine's graph converts them.
        return points
    doubles = torch.float64 in (points.dtype, features is not None and features.dtype)
    return points.detach().to(torch.float64 if doubles else torch.float32)


def interpolation_entries(corners: PointMap) -> tuple[Tensor, Tensor, Tensor]:
    inverse = corners.read("inverse")
    points, places = (inverse >= 0).nonzero(as_tuple=True)
    return inverse[points, places], points.int(), corners.read("weights")[points, places]


class CoordinateManager:
    """Owns coordinate maps, on the device of the first coordinates that it is given.

    A map with an empty or given id lives as long as the manager. One with a generated id lives as
    long as a tensor or a key refers to it.
    """

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: CoordinateMapType | None = None,
        allocator_type: GPUMemoryAllocatorType | None = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
    ) -> None:
        self.D = check_dimension(D)
        self.minkowski_algorithm = minkowski_algorithm or MinkowskiAlgorithm.DEFAULT
        self._maps: Manager | None = None
        self._fields: weakref.WeakValueDictionary[Key, Field] = weakref.WeakValueDictionary()
        self._named_fields: list[Field] = []
        self._field_count = 0
        self._twins: dict[torch.device, CoordinateManager] = {}
        self._copies: weakref.WeakKeyDictionary[Any, Any] | None = None

    # From keys to the engine's maps

    @property
    def _core(self) -> Manager:
        if self._maps is None:
            raise ValueError("the coordinate manager is empty; insert coordinates first")
        return self._maps

    def _accept(self, coordinates: Tensor) -> Manager:
        if not isinstance(coordinates, Tensor):
            raise TypeError(
                f"coordinates must be a torch.Tensor, not {type(coordinates).__name__}; "
                "utils.batched_coordinates() makes one"
            )
        if coordinates.ndim != 2 or coordinates.shape[1] != self.D + 1:
            raise ValueError(
                f"coordinates has the shape {list(coordinates.shape)}, expected [rows, "
                f"{self.D + 1}]: the batch index and {self.D} axes"
            )
        if self._maps is None:
            self._maps = Manager(self.D, coordinates.device)
        if coordinates.device != self._maps.device:
            raise ValueError(
                f"coordinates is on {coordinates.device}, but the coordinate manager is on "
                f"{self._maps.device}; move them, or use another manager"
            )
        return self._maps

    def _find(self, key: Any, fields_first: bool = False) -> Map | Field:
        """The map or field of a key, or of a tensor stride that stands for one."""
        core = self._core
        if not isinstance(key, CoordinateMapKey):
            key = CoordinateMapKey(convert_to_int_list(key, self.D, "the key or tensor stride"))
        target = key._target
        if target is not None and target.owner is core.handle:
            return target
        value = key._read()
        field = self._fields.get(value)
        target = (field if fields_first else None) or core.find(value) or field
        if target is None:
            raise ValueError(
                f"this coordinate manager has no map with the {key}; pass the manager of the "
                "tensor that the key came from, and keep that key rather than rebuilding it"
            )
        return target

    def _map(self, key: Any) -> Map:
        target = self._find(key)
        if not isinstance(target, Map):
            raise TypeError(f"the {key} names a tensor field; call .sparse() on the field first")
        return target

    def _field(self, key: CoordinateMapKey) -> Field:
        target = self._find(key, fields_first=True)
        if not isinstance(target, Field):
            raise TypeError(f"the {key} names a sparse tensor's map, not a tensor field")
        return target

    def _insert(
        self, coordinates: Tensor, tensor_stride: PerAxis = 1, string_id: str = ""
    ) -> tuple[Map, PointMap]:
        core = self._accept(coordinates)
        stride = positive_axes(tensor_stride, self.D, "tensor_stride")
        return core.insert(as_int32(coordinates, "coordinates"), stride, string_id)

    def _check_dimension(self, dimension: int) -> None:
        if dimension != self.D:
            raise ValueError(
                f"the layer's dimension is {dimension}, but the input has {self.D} spatial axes"
            )

    def _relate(self, source: Map, target: Map | None, window: Window) -> tuple[KernelMap, Map]:
        self._check_dimension(len(window.stride))
        return self._core.relate(source, target, window)

    def _batches(self, target: Map | Field) -> tuple[Map, PointMap]:
        if isinstance(target, Map):
            return self._core.batches(target)
        if target.batches is None:
            target.batches = self._core.batches_of(target.points)
        return target.batches

    def _items(self, target: Map | Field) -> Items:
        return items_of(target, lambda: self._batches(target))

    def _voxelize(self, field: Field, stride: PerAxis, string_id: str = "") -> Map:
        stride = positive_axes(stride, self.D, "tensor_stride")
        made, field.links[made] = self._core.insert(field.points, stride, string_id, snap=True)
        return made

    # Coordinate maps

    @eager
    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: PerAxis = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        """Makes a map. Gives the first input row of each of its rows, and the reverse."""
        made, links = self._insert(coordinates, tensor_stride, string_id)
        return CoordinateMapKey._of(made), (links.indices("unique"), links.indices("inverse"))

    @eager
    def stride(
        self, coordinate_map_key: CoordinateMapKey, stride: PerAxis, string_id: str = ""
    ) -> CoordinateMapKey:
        source, core = self._map(coordinate_map_key), self._core
        stride = positive_axes(stride, self.D, "stride")
        if string_id in ("", source.key[1]):
            return CoordinateMapKey._of(core.stride(source, stride))
        coarser = tuple(a * b for a, b in zip(source.key[0], stride, strict=True))
        found = core.find((coarser, string_id))
        return CoordinateMapKey._of(
            found or core.insert(source.coordinates(), coarser, string_id, snap=True)[0]
        )

    @eager
    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        return self._find(coordinate_map_key).rows

    @eager
    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> Tensor:
        return self._map(coords_key_or_tensor_strides).coordinates()

    def get_unique_coordinate_map_key(self, tensor_stride: PerAxis) -> tuple[list[int], str]:
        """A tensor stride and an id that no map has yet."""
        stride = convert_to_int_list(tensor_stride, self.D, "tensor_stride")
        name, number = "", 0
        while self._maps is not None and self._maps.find((tuple(stride), name)):
            number += 1
            name = f"map{number}"
        return stride, name

    @eager
    def kernel_map(
        self,
        in_key: Any,
        out_key: Any,
        stride: PerAxis = 1,
        kernel_size: PerAxis = 3,
        dilation: PerAxis = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Any = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each offset that has pairs, int32 [2, pairs]: input rows above output rows."""
        source, target = self._map(in_key), self._map(out_key)
        shape = KernelGenerator(
            kernel_size, stride, dilation, False, region_type, region_offset, dimension=self.D
        )
        if is_pool and shape._pools_by_cell():
            rows = (
                self.stride_map(out_key, in_key)[::-1]
                if is_transpose
                else self.stride_map(in_key, out_key)
            )
            return {0: torch.stack(rows).int()} if len(rows[0]) else {}
        pairs, _ = self._relate(source, target, shape._window(is_transpose, False))
        table = pairs.neighbours(shape.kernel_volume, self._core.device).t()
        present = table >= 0
        offsets, out_rows = present.nonzero(as_tuple=True)
        parts = torch.stack([table[offsets, out_rows], out_rows.int()])
        by_offset = enumerate(parts.split(present.sum(1).tolist(), dim=1))
        return {offset: part.contiguous() for offset, part in by_offset if part.numel()}

    get_kernel_map = kernel_map

    @eager
    def stride_map(self, in_key: Any, stride_key: Any) -> tuple[Tensor, Tensor]:
        """Rows of the finer map, and the row of each one's cell in the coarser map."""
        cells = self._map(stride_key).locate(self._map(in_key).coordinates(), Placement.IN_CELL)
        return cells.pairs()[::-1]

    @eager
    def union_map(self, in_keys: list[CoordinateMapKey], out_key: CoordinateMapKey) -> list[Tensor]:
        """Sets `out_key`. For each input, int64 [2, rows]: its rows above the union's."""
        sources = [self._map(key) for key in in_keys]
        united, links = self._core.merge(sources)
        out_key._bind(united)
        parts = links.indices("inverse").split([each.rows for each in sources])
        return [torch.stack([torch.arange(len(each), device=each.device), each]) for each in parts]

    @eager
    def interpolation_map_weight(
        self, key: CoordinateMapKey, samples: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The map's row, the sample's row and the weight of each corner that exists."""
        self._accept(samples)
        corners = self._map(key).locate(real_points(samples), Placement.AT_CORNERS)
        return interpolation_entries(corners)

    # Batch items

    @eager
    def origin(self) -> CoordinateMapKey:
        """The map with one row for each batch index that occurs in the manager."""
        core = self._core
        sources: list[Map | Field] = [each for each in core.live.values() if not each.is_origin]
        origins = {self._batches(each)[0] for each in [*sources, *self._fields.values()]}
        if len(origins) == 1:
            return CoordinateMapKey._of(origins.pop())
        none = torch.empty((0, self.D + 1), dtype=torch.int32, device=core.device)
        joined = torch.cat([none, *(each.coordinates() for each in origins)])
        return CoordinateMapKey._of(core.batches_of(joined)[0])

    origin_field = origin

    @eager
    def origin_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        """The batch indices that occur, and the rows of each index up to the largest."""
        target = self._find(key)
        indices = self._batches(target)[0].coordinates()[:, 0].contiguous()
        return indices, self._items(target).all_rows()

    def origin_field_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        return self.origin_map(CoordinateMapKey._of(self._field(key)))

    def number_of_unique_batch_indices(self) -> int:
        return self.size(self.origin())

    # Fields

    @eager
    def insert_field(
        self, coordinates: Tensor, tensor_stride: PerAxis = 1, string_id: str = ""
    ) -> CoordinateMapKey:
        core = self._accept(coordinates)
        stride = tuple(positive_axes(tensor_stride, self.D, "tensor_stride"))
        named = string_id != "" and (stride, string_id) not in self._fields
        self._field_count += 1
        key = stride, string_id if named else f"{GENERATED_ID_MARK}field{self._field_count}"
        points = coordinates.detach().to(torch.float32, copy=True).contiguous()
        field = self._fields[key] = Field(key, points, core.handle)
        if named:
            self._named_fields.append(field)
        return CoordinateMapKey._of(field)

    def get_coordinate_field(self, key: CoordinateMapKey) -> Tensor:
        return self._field(key).points.clone()

    @eager
    def field_to_sparse_insert_and_map(
        self,
        field_map_key: CoordinateMapKey,
        sparse_tensor_stride: PerAxis,
        sparse_tensor_string_id: str = "",
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        field = self._field(field_map_key)
        made = self._voxelize(field, sparse_tensor_stride, sparse_tensor_string_id)
        links = field.links[made]
        return CoordinateMapKey._of(made), (links.indices("unique"), links.indices("inverse"))

    def field_to_sparse_keys(self, field_map_key: CoordinateMapKey) -> list[CoordinateMapKey]:
        return [CoordinateMapKey._of(each) for each in self._field(field_map_key).links]

    def exists_field_to_sparse(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> bool:
        return sparse_map_key in self.field_to_sparse_keys(field_map_key)

    @eager
    def field_to_sparse_map(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """The map's row and the field's row of each point whose cell is in the map."""
        return self._field(field_map_key).cells_in(self._map(sparse_map_key)).pairs()

    @eager
    def get_field_to_sparse_map(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """The first point of each occupied row, and the row of each point or -1."""
        links = self._field(field_map_key).cells_in(self._map(sparse_map_key))
        starts = links.indices("starts")
        return links.indices("members")[starts[:-1][starts.diff() > 0]], links.indices("inverse")

    # Copies

    def _twin(self, device: torch.device) -> CoordinateManager:
        """The manager to which this one's tensors move on `device`, so that they still match."""
        twin = self._twins.get(device)
        if twin is None:
            twin = self._twins[device] = CoordinateManager(self.D)
            twin._maps = Manager(self.D, device)
        return twin

    def _copy_of(self, original: Map | Field, owner: CoordinateManager) -> Map | Field:
        if self._copies is None:
            self._copies = weakref.WeakKeyDictionary()
        for each in [*owner._core.lasting, original]:
            if each in self._copies:
                continue
            if isinstance(each, Map):
                self._copies[each] = self._core.restore(each.key, each.coordinates())
            else:
                key = self.insert_field(each.points.to(self._core.device), each.key[0])
                self._copies[each] = key._target
        return self._copies[original]

    def _restore(self, stored: StoredMap) -> Map:
        if stored.restored is None:
            stored.restored = self._accept(stored.coordinates).restore(
                stored.key, stored.coordinates
            )
        return stored.restored

    def __getstate__(self) -> dict[str, Any]:
        maps = self._maps.lasting if self._maps else []
        return {"D": self.D, "algorithm": self.minkowski_algorithm, "maps": maps}

    def __setstate__(self, state: dict[str, Any]) -> None:
        CoordinateManager.__init__(self, state["D"], minkowski_algorithm=state["algorithm"])
        for stored in state["maps"]:
            self._restore(stored)

    # Maps never change, so copies of tensors share them and can be combined with the originals.
    def __copy__(self) -> CoordinateManager:
        return self

    def __deepcopy__(self, memo: Any) -> CoordinateManager:
        return self

    def __repr__(self) -> str:
        maps = self._maps.live.values() if self._maps else []
        listed = "".join(f"\n  {CoordinateMapKey._of(each)}: {each.rows} rows" for each in maps)
        return f"CoordinateManager(D={self.D}{listed})"


class CoordsManager:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError("CoordsManager belongs to MinkowskiEngine 0.4; use CoordinateManager")
