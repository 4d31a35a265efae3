"""From a tensor's `indices` to the engine's coordinate map, and back."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxen._core import functions
from voxen._core.functions import Reduction
from voxen._core.maps import MAX_DIMS, Manager, Map, PointMap, as_int32
from voxen._core.symbols import Symbol

Extent = tuple[int, ...]  # The batch size, then the spatial shape.


class Layout(NamedTuple):
    core: Manager
    map: Map
    extent: Extent  # All coordinates are known to be within it.
    duplicates: PointMap | None = None  # From the tensor's rows to the map's, if they differ.

    @property
    def rows(self) -> int:
        return self.map.rows if self.duplicates is None else self.duplicates.points

    def merge(self, features: Tensor, reduction: Reduction) -> Tensor:
        """One row for each of the map's."""
        if self.duplicates is None:
            return features
        return functions.quantize(features, self.duplicates, reduction)

    def repeat(self, features: Tensor) -> Tensor:
        """One row for each of the tensor's."""
        if self.duplicates is None:
            return features
        return functions.slice_rows(features, self.duplicates)


def _check_range(indices: Tensor, extent: Extent) -> None:
    if len(indices) == 0:
        return
    lowest, highest = torch.stack(indices.aminmax(dim=0)).tolist()
    for column, (low, high, size) in enumerate(zip(lowest, highest, extent, strict=True)):
        if low < 0 or high >= size:
            limit = f"spatial_shape is {list(extent[1:])}" if column else f"batch_size is {size}"
            raise ValueError(
                f"indices[:, {column}] ranges from {low} to {high}, but {limit}; the columns are "
                "the batch index and then the axes of spatial_shape, in its order"
            )


def lay_out(indices: Tensor, extent: Extent) -> Layout:
    dims = len(extent) - 1
    if not 1 <= dims <= MAX_DIMS or indices.shape[1] != len(extent):
        raise ValueError(
            f"indices has {indices.shape[1]} columns, but spatial_shape has {dims} axes; give the "
            f"batch index and one column for each of 1 to {MAX_DIMS} axes"
        )
    indices = as_int32(indices, "indices")
    _check_range(indices, extent)
    core = Manager(dims, indices.device)
    made, links = core.insert(indices, (1,) * dims)
    return Layout(core, made, extent, links if links.voxels < links.points else None)


def _versioned(indices: Tensor) -> Tensor:
    """Inference tensors do not count writes, so they are copied to an ordinary one."""
    if not indices.is_inference():
        return indices
    with torch.inference_mode(False):
        return indices.clone()


class Sites:
    """What tensors with the same `indices` share. Either form is made from the other on demand."""

    __slots__ = ("_indices", "_layout", "_version")

    _indices: Tensor | None
    _layout: Layout | None

    def __init__(self, source: Tensor | Layout) -> None:
        if isinstance(source, Layout):
            self._indices, self._layout = None, source
        else:
            self._indices, self._layout = _versioned(source), None
        self._version = 0

    @property
    def indices(self) -> Tensor:
        if self._indices is None:
            assert self._layout is not None
            made = self._layout.repeat(self._layout.map.coordinates())
            if type(made) is Symbol:
                made.extent = self._layout.extent
                return made
            self._indices = _versioned(made)
            self._version = self._indices._version
        return self._indices

    def layout(self, extent: Extent) -> Layout:
        """Projects edit `indices` in place and change the shape, so both are checked each time."""
        layout, indices = self._layout, self._indices
        edited = indices is not None and indices._version != self._version
        if layout is None or edited or layout.extent != extent:
            layout = self._layout = lay_out(self.indices, extent)
            self._version = self.indices._version
        return layout

    def __reduce__(self) -> tuple[Any, ...]:
        return Sites, (self.indices,)
