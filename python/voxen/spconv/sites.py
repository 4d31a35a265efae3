"""From a tensor's `indices` to the engine's coordinate map, and back."""

from __future__ import annotations

import os
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxen._core.maps import MAX_DIMS, Manager, Map, as_int32
from voxen._core.symbols import deferred

Extent = tuple[int, ...]  # The batch size, then the spatial shape.


class Layout(NamedTuple):
    core: Manager
    map: Map
    extent: Extent  # All coordinates are within it, unless the user has allowed others.


def _check_range(indices: Tensor, extent: Extent, remedy: str = "") -> None:
    """Of as many columns as `extent` has."""
    lowest, highest = torch.stack(indices.aminmax(dim=0)).tolist()
    for column, (low, high, size) in enumerate(zip(lowest, highest, extent, strict=False)):
        if low < 0 or high >= size:
            limit = f"spatial_shape is {list(extent[1:])}" if column else f"batch_size is {size}"
            raise ValueError(
                f"indices[:, {column}] ranges from {low} to {high}, but {limit}; the columns are "
                "the batch index and then the axes of spatial_shape, in its order"
                f"{remedy if column else ''}"
            ) from None


def _insert_outside(core: Manager, indices: Tensor, extent: Extent) -> Map:
    """For indices that insert_within() has refused."""
    if os.environ.get("VOXEN_SPCONV_OUTSIDE") != "1":
        _check_range(indices, extent, ". If that is intended, set VOXEN_SPCONV_OUTSIDE=1")
    _check_range(indices, extent[:1])
    made, links = core.insert(indices, (1,) * core.dims)
    made.keep_duplicates(links)
    return made


def _like_layout(recording: Any, step: Any, indices: Tensor, extent: Extent, _: bool) -> Layout:
    dims = len(extent) - 1
    core = recording.manager(recording.member(step, "core"), dims, indices.device)
    return Layout(
        core, core.given_map(recording.member(step, "map"), rows=indices.shape[0]), extent
    )


@deferred(_like_layout, plain=True)
def lay_out(indices: Tensor, extent: Extent, may_stray: bool) -> Layout:
    """With `may_stray`, the user can allow indices outside the spatial shape."""
    dims = len(extent) - 1
    if not 1 <= dims <= MAX_DIMS or indices.shape[1] != len(extent):
        raise ValueError(
            f"indices has {indices.shape[1]} columns, but spatial_shape has {dims} axes; give the "
            f"batch index and one column for each of 1 to {MAX_DIMS} axes"
        )
    indices, core = as_int32(indices, "indices"), Manager(dims, indices.device)
    try:
        return Layout(core, core.insert_within(indices, extent), extent)
    except ValueError:
        if may_stray:
            return Layout(core, _insert_outside(core, indices, extent), extent)
        _check_range(indices, extent)
        raise


def _versioned(indices: Tensor) -> Tensor:
    """Inference tensors do not count writes, so they are copied to an ordinary one."""
    if not indices.is_inference():
        return indices
    with torch.inference_mode(False):
        return indices.clone()


class Sites:
    """What tensors with the same `indices` share. Either form is made from the other on demand."""

    __slots__ = ("__weakref__", "_indices", "_layout", "_version")

    _indices: Tensor | None
    _layout: Layout | None

    def __init__(self, source: Tensor | Layout) -> None:
        if isinstance(source, Layout):
            self._indices, self._layout = None, source
        else:
            self._indices, self._layout = _versioned(source), None
        self._version = 0

    @staticmethod
    def of(indices: Tensor) -> Sites:
        """Indices that came from a tensor which still lives keep its maps."""
        return _handed_out.get(id(indices)) or Sites(indices)

    @property
    def indices(self) -> Tensor:
        if self._indices is None:
            assert self._layout is not None
            self._indices = _versioned(self._layout.map.coordinates())
            self._version = self._indices._version
        _handed_out[id(self._indices)] = self
        return self._indices

    def current(self) -> Layout | None:
        """Projects edit `indices` in place, which ends its layout."""
        indices = self._indices
        return self._layout if indices is None or indices._version == self._version else None

    def layout(self, extent: Extent) -> Layout:
        layout = self.current()
        if layout is None or layout.extent != extent:
            indices = self.indices if self._indices is None else self._indices
            layout = self._layout = lay_out(indices, extent, True)
            self._version = indices._version
        return layout

    def __reduce__(self) -> tuple[Any, ...]:
        return Sites, (self.indices,)


_handed_out: weakref.WeakValueDictionary[int, Sites] = weakref.WeakValueDictionary()
