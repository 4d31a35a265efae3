"""The engine's maps as Python objects.

Nothing here forms a reference cycle, so memory is given back as soon as the last tensor dies.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxen import _engine
from voxen._core.containers import allow_loading
from voxen._core.observers import is_observed, refuse_observers
from voxen._core.runtime import context_for

MAX_DIMS = 7
GENERATED_ID_MARK = "#"

Key = tuple[tuple[int, ...], str]


class Placement(enum.IntEnum):
    IN_CELL = 0
    EXACTLY = 1
    AT_CORNERS = 2


class Grid(NamedTuple):
    batches: int
    size: Sequence[int]
    origin: Sequence[int]
    step: Sequence[int]


class Window(NamedTuple):
    size: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    region: int = 0
    transposed: bool = False
    expand: bool = False
    offsets: bytes | None = None  # int32 [count, dims]


class Geometry(NamedTuple):
    """in = out * scale + offset, or the other way round; see voxen_geometry."""

    scale: Sequence[int]
    offsets: bytes  # int32 [count, dims]
    transposed: bool = False
    upper: Sequence[int] | None = None  # Bounds generated sites to 0 <= x <= upper.


class KernelMap:
    __slots__ = ("context", "handle", "handles", "out_rows", "out_sites")

    def __init__(self, handle: object, source: Map, target: Map) -> None:
        self.context, self.handle, self.out_rows = source.context, handle, target.rows
        self.out_sites = self.out_rows if target.duplicates is None else target.duplicates.voxels
        self.handles = handle, source.handles[1], target.handles[1]  # As an operator takes them.

    def neighbours(self, volume: int, device: torch.device) -> Tensor:
        """int32 [output sites, volume]: the input site under each offset, or -1."""
        table = torch.empty((self.out_sites, volume), dtype=torch.int32, device=device)
        _engine.kernel_map_neighbours(self.context, self.handle, table)
        return table


class PointMap:
    """Links from points to voxels."""

    def __init__(self, context: object, handle: object, voxels: int, points: int) -> None:
        self.context, self.handle, self.voxels, self.points = context, handle, voxels, points
        self.handles = None, handle, None  # As an operator takes them.

    @classmethod
    def from_entries(
        cls, shape: Sequence[int], voxels: Tensor, points: Tensor, weights: Tensor | None = None
    ) -> PointMap:
        context = context_for(voxels.device)
        handle = _engine.point_map_from_entries(
            context,
            *shape,
            as_int32(voxels, "the row indices").reshape(-1, 1),
            as_int32(points, "the column indices").reshape(-1, 1),
            None if weights is None else weights.reshape(-1, 1),
        )
        return cls(context, handle, *shape)

    def read(self, part: str) -> Tensor:
        """A copy of "unique", "inverse", "weights", "starts" or "members"; see point_map.h."""
        return _engine.point_map_read(self.context, self.handle, part)

    def indices(self, part: str) -> Tensor:
        return self.read(part).flatten().long()

    def pairs(self) -> tuple[Tensor, Tensor]:
        """The voxel and the point of each link, by point."""
        inverse = self.read("inverse")
        points, places = (inverse >= 0).nonzero(as_tuple=True)
        return inverse[points, places].long(), points


class UnionMaps(NamedTuple):
    """The point maps from a union's rows to those of its two sources."""

    context: object
    handles: tuple[object, ...]
    points: int


@dataclass
class StoredMap:
    """A pickled map. Pickle keeps it shared between the tensors that shared the map."""

    key: Key
    coordinates: Tensor
    restored: Map | None = None


allow_loading(StoredMap)


class Map:
    """A coordinate map. A manager has one object for each.

    With `duplicates`, several rows may have one site: they are its points, and the sites voxels.
    """

    __slots__ = (
        "__weakref__",
        "_rows",
        "batches",
        "context",
        "duplicates",
        "handle",
        "handles",
        "kernel_maps",
        "key",
        "owner",
    )

    def __init__(self, manager: Manager, handle: object, key: Key) -> None:
        self.context = manager.context
        self.owner = manager.handle
        self.handle = handle
        self.key = key
        self.batches: tuple[object, PointMap] | None = None
        self.kernel_maps: dict[Any, KernelMap] = {}  # Onto itself, under a front end's keys.
        self.duplicates: PointMap | None = None
        self.handles: tuple[object, object] = handle, None  # As a network takes them.
        self._rows = -1

    def keep_duplicates(self, inserted: PointMap) -> None:
        """Gives a new map the rows that were inserted into it."""
        if inserted.voxels < inserted.points:
            self.duplicates, self._rows = inserted, inserted.points
            self.handles = self.handle, inserted.handle

    def read_first_duplicates(self) -> None:
        """Makes strided convolutions read a site's first row instead of the sum of its rows."""
        if self.duplicates is not None:
            _engine.duplicates_read_first(self.context, self.duplicates.handle)

    def carry(self, features: Tensor, spatial_shape: Any = None) -> Tensor:
        """Says that the features are on this map, which only a trace needs to be told."""
        return features

    @property
    def rows(self) -> int:
        if self._rows < 0:
            self._rows = _engine.map_rows(self.context, self.handle)
        return self._rows

    @property
    def is_origin(self) -> bool:
        return self.key[0][0] == 0

    def coordinates(self) -> Tensor:
        sites = _engine.map_coordinates(self.context, self.handle)
        return sites if self.duplicates is None else sites[self.duplicates.indices("inverse")]

    def span(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The least and the greatest coordinate on each of three axes. Waits for the device."""
        return _engine.map_span(self.context, self.handle)

    def locate(self, points: Tensor, placement: Placement) -> PointMap:
        handle = _engine.point_map_locate(self.context, self.handle, points, placement)
        return PointMap(self.context, handle, self.rows, len(points))

    def to_grid(self, grid: Grid) -> PointMap:
        handle = _engine.point_map_to_grid(self.context, self.handle, *grid)
        sites = self.rows if self.duplicates is None else self.duplicates.voxels
        return PointMap(self.context, handle, _cells(grid), sites)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredMap, (self.key, self.coordinates())


def _version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class Field:
    """The float32 points of a tensor field, and their links to the maps that have met them."""

    def __init__(self, key: Key, points: Tensor, owner: object) -> None:
        self.key = key
        self.points = points
        self.owner = owner
        self.handles = owner, points  # As a network takes them.
        self.links: weakref.WeakKeyDictionary[Map, PointMap] = weakref.WeakKeyDictionary()
        self.batches: tuple[Map, PointMap] | None = None
        self._copy: Any = None

    @property
    def rows(self) -> int:
        return len(self.points)

    def carry(self, features: Tensor) -> Tensor:
        """See Map.carry()."""
        return features

    def note_copy(self, points: Tensor) -> Tensor:
        """Remembers the latest tensor that a user has with these points."""
        self._copy = weakref.ref(points), _version_of(points)
        return points

    def has_copy(self, points: Tensor) -> bool:
        copy, version = self._copy or (lambda: None, 0)
        return copy() is points and _version_of(points) == version

    def cells_in(self, target: Map) -> PointMap:
        links = self.links.get(target)
        if links is None:
            links = self.links[target] = target.locate(self.points, Placement.IN_CELL)
        return links


def _cells(grid: Grid) -> int:
    return torch.Size((grid.batches, *grid.size)).numel()


def as_int32(values: Tensor, name: str) -> Tensor:
    """Rounds down, and refuses what int32 cannot hold."""
    if values.dtype is torch.int32:
        return values
    if values.is_floating_point():
        values = values.detach().floor()
    if values.numel() > 0:
        lowest, highest = torch.stack(values.aminmax()).tolist()
        if not -(2**31) <= lowest <= highest < 2**31:
            raise ValueError(
                f"{name} must be finite and within int32, but range from {lowest} to {highest}; "
                "remove such points, move them nearer to the origin or use larger voxels"
            )
    return values.int()


class Manager:
    def __init__(self, dims: int, device: torch.device) -> None:
        if is_observed():
            refuse_observers()
        self.dims = dims
        self.device = device
        self.context = context_for(device)
        self.handle = _engine.manager_create(self.context, dims)
        self.live: weakref.WeakValueDictionary[Key, Map] = weakref.WeakValueDictionary()
        self.lasting: list[Map] = []  # Those that the engine keeps while the manager lives.
        self.itinerary: Any = None  # A front end's, which must not refer to the manager.

    def adopt(self, handle: object) -> Map:
        key = _engine.map_key(self.context, handle)
        found = self.live.get(key)
        if found is None:
            found = self.live[key] = Map(self, handle, key)
            if not key[1].startswith(GENERATED_ID_MARK):
                self.lasting.append(found)
        return found

    def find(self, key: Key) -> Map | None:
        handle = None
        if len(key[0]) == self.dims:
            handle = _engine.manager_find(self.context, self.handle, *key)
        return None if handle is None else self.adopt(handle)

    def insert(
        self,
        points: Tensor,
        stride: Sequence[int],
        name: str = "",
        snap: bool = False,
        corners: bool = False,
    ) -> tuple[Map, PointMap]:
        handle, links = _engine.map_insert(
            self.context, self.handle, points, stride, name, snap, corners
        )
        made = self.adopt(handle)
        return made, PointMap(self.context, links, made.rows, len(points))

    def insert_within(self, indices: Tensor, extent: Sequence[int]) -> Map:
        """A map that keeps its duplicates. Raises ValueError for an index outside [0, extent)."""
        batches, *shape = (min(size, 2**31 - 1) for size in extent)
        handle, links = _engine.map_insert_within(
            self.context, self.handle, indices, batches, shape
        )
        made = self.adopt(handle)
        made.keep_duplicates(PointMap(self.context, links, made.rows, indices.shape[0]))
        return made

    def prepare(self, kernel_maps: Sequence[KernelMap]) -> None:
        """Builds their tables together, which takes as many launches as one does."""
        handles = tuple(each.handle for each in kernel_maps)
        _engine.kernel_maps_prepare(self.context, handles, torch.is_grad_enabled())

    def stride(self, source: Map, stride: Sequence[int]) -> Map:
        return self.adopt(_engine.map_stride(self.context, source.handle, stride))

    def sort(self, source: Map) -> Map:
        """By batch index, x, y and z. Raises ValueError if those do not fit a key of 63 bits."""
        return self.adopt(_engine.map_sort(self.context, source.handle))

    def relate(
        self, source: Map, target: Map | None, window: Window | Geometry
    ) -> tuple[KernelMap, Map]:
        """The kernel map of a layer, and its output map."""
        is_window = type(window) is Window
        build = _engine.kernel_map_from_window if is_window else _engine.kernel_map_from_geometry
        handle, out = build(self.context, source.handle, target and target.handle, *window)
        target = source if out is None else self.adopt(out)
        return KernelMap(handle, source, target), target

    def prune(self, source: Map, mask: Tensor) -> tuple[Map, PointMap]:
        """The kept rows are the points."""
        handle, links = _engine.map_prune(self.context, source.handle, mask.int().reshape(-1, 1))
        made = self.adopt(handle)
        return made, PointMap(self.context, links, source.rows, made.rows)

    def union(self, first: Map, second: Map) -> tuple[Map, UnionMaps]:
        handle, point_maps = _engine.map_union(self.context, (first.handle, second.handle), True)
        made = self.adopt(handle)
        return made, UnionMaps(self.context, (None, *point_maps), made.rows)

    def merge(self, sources: Sequence[Map]) -> tuple[Map, PointMap]:
        """The union, whose rows are the voxels. The points are the rows of all sources in turn."""
        handles = tuple(each.handle for each in sources)
        made = self.adopt(_engine.map_union(self.context, handles, False)[0])
        points = torch.cat([each.coordinates() for each in sources])
        return made, made.locate(points, Placement.EXACTLY)

    def batches_of(self, points: Tensor) -> tuple[Map, PointMap]:
        """The origin map of the points' batch indices, whose rows are the voxels."""
        handle, links = _engine.map_batches(self.context, self.handle, points)
        origin = self.adopt(handle)
        return origin, PointMap(self.context, links, origin.rows, len(points))

    def batches(self, source: Map) -> tuple[Map, PointMap]:
        if source.batches is None:
            origin, links = self.batches_of(source.coordinates())
            source.batches = origin.handle, links  # Not `origin`, which may be `source`.
        return self.adopt(source.batches[0]), source.batches[1]

    def from_grid(self, grid: Grid, dense: Tensor | None) -> tuple[Map, PointMap]:
        """The map's rows are the points, and the cells the voxels."""
        handle, links = _engine.map_from_grid(self.context, self.handle, *grid, dense)
        made = self.adopt(handle)
        return made, PointMap(self.context, links, _cells(grid), made.rows)

    def restore(self, key: Key, coordinates: Tensor) -> Map:
        """Copies in a map of another manager, once the maps with lasting ids have been."""
        coordinates = coordinates.to(self.device)
        if key[0][0] == 0:
            return self.batches_of(coordinates)[0]
        if not key[1].startswith(GENERATED_ID_MARK):
            return self.find(key) or self.insert(coordinates, *key)[0]
        stand_in = self.find((key[0], "")) or self.find((key[0], _RESTORING))
        if stand_in is None:
            stand_in = self.insert(coordinates[:0], key[0], _RESTORING)[0]
        return self.insert(coordinates, *stand_in.key)[0]


# An empty map under this id makes later insertions under it get generated ones.
_RESTORING = "restored"
