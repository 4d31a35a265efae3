"""Features at coordinates."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from voxen._core.containers import Container, allow_loading
from voxen._core.runtime import eager, is_transformed
from voxen._core.symbols import THREAD, whole
from voxen.spconv.core import SparseConvTensor
from voxen.torchsparse import dialect
from voxen.torchsparse.axes import ONES, Axes, make_ntuple
from voxen.torchsparse.caches import CoordinateMaps, TensorCache, Visit, cache_for_new_tensor
from voxen.torchsparse.config import get_allow_negative_coordinates, set_allow_negative_coordinates
from voxen.torchsparse.sites import Level, Sites, check_rows, is_exporting, reordered

__all__ = [
    "PointTensor",
    "SparseTensor",
    "get_allow_negative_coordinates",
    "set_allow_negative_coordinates",
]


@eager
def to_dense(feats: Tensor, coords: Tensor, spatial_range: Sequence[int]) -> Tensor:
    """[*spatial_range, C], where the range's first entry is the batch size."""
    coords = coords.roll(1, 1) if dialect.is_legacy else coords
    return SparseConvTensor(feats, coords.int(), spatial_range[1:], spatial_range[0]).dense(False)


def _writable(feats: Any) -> Any:
    """Point-voxel networks drop out voxels' features in place. torch_scatter allows that, but
    PyTorch's scatter_reduce(), which often replaces it, needs its result for the backward pass."""
    is_needed = type(feats) is Tensor and type(feats.grad_fn).__name__.startswith("ScatterReduce")
    return feats.clone() if is_needed else feats


def _checked_range(spatial_range: Any) -> Axes:
    """TorchSparse's layers drop any further entries, such as the channels."""
    sizes = tuple(map(whole, spatial_range))
    if len(sizes) < 4:
        raise ValueError(
            f"spatial_range is {spatial_range}; give the batch size and the three axes' sizes"
        )
    return sizes[:4]


def _legacy_cache(name: str) -> property:
    """In 1.4, the members of `_caches` are the tensor's own."""

    def get(tensor: SparseTensor) -> Any:
        if not dialect.is_legacy:
            raise AttributeError(f"{name} is in the tensor's _caches; {dialect.hint()}")
        return getattr(tensor._caches, name)

    def put(tensor: SparseTensor, value: Any) -> None:
        tensor._caches = copy.copy(tensor._caches)
        setattr(tensor._caches, name, value)

    return property(get, put)


class SparseTensor(Container, features="_feats"):
    """`feats` is [N, C], and `coords` int32 [N, 4]; the dialect says which column is the batch."""

    _ahead = 0  # See sequences.py.

    def __init__(self, feats: Any, coords: Any, stride: Any = 1, spatial_range: Any = None) -> None:
        self._feats = _writable(feats)
        self._order: Level | None = None  # The unsorted level in whose order `_feats` is, if any.
        self._sites = Sites.of(coords)
        self.stride = make_ntuple(stride, 3)
        self.spatial_range = None if spatial_range is None else _checked_range(spatial_range)
        self._caches = cache_for_new_tensor(THREAD.recording)
        if THREAD.recording is not None and self._sites.is_on_grid():
            level = self._level()
            if not level.is_unsorted:  # So that layers without a window join the graph too.
                level.map.carry(feats)

    @property
    def feats(self) -> Any:
        if self._order is not None and not is_exporting():
            self._feats, self._order = reordered(self._feats, self._order, False), None
        return self._feats

    @feats.setter
    def feats(self, feats: Any) -> None:
        self._feats, self._order = feats, None

    @property
    def coords(self) -> Any:
        return self._sites.coords

    @coords.setter
    def coords(self, coords: Any) -> None:
        self._sites = Sites.of(coords)

    @property
    def s(self) -> Axes:
        return self.stride

    @s.setter
    def s(self, stride: Any) -> None:
        self.stride = make_ntuple(stride, 3)

    F, C = feats, coords
    _voxen_features = feats  # PyTorch's tools get the rows in the order that programs see.
    cmaps, kmaps = _legacy_cache("cmaps"), _legacy_cache("kmaps")

    def _level(self) -> Level:
        return self._sites.level(tuple(self.stride) if dialect.is_legacy else ONES)

    def _rows_on(self, level: Level) -> Tensor:
        """The features in the order of a level that has as many rows."""
        features = self._feats if self._order is level else reordered(self.feats, level, True)
        if THREAD.recording is not None:
            return level.map.carry(features, self.spatial_range and self.spatial_range[1:])
        if type(features) is not Tensor or features.shape[:-1] != (level.map.rows,):
            check_rows(features, level)
            if features.ndim != 2:
                raise ValueError(f"feats has the shape {list(features.shape)}, not two axes")
        return features

    def _on_map(self) -> tuple[Level, Tensor]:
        level = self._level()
        return level, self._rows_on(level)

    def _as_held(self) -> tuple[Level | None, Tensor]:
        """The features' order, and the features.

        Under checkpointing they are sorted, since a look between its passes would change the order.
        """
        if self._order is None or is_transformed():
            return None, self.feats
        return self._order, self._feats

    def _in_any_order(self) -> tuple[Level | None, Tensor]:
        """For the engine's layers that treat all rows alike, and need no map outside a graph."""
        if THREAD.recording is not None and self._sites.is_on_grid():
            return self._on_map()
        return self._as_held()

    def _with(self, feats: Any, order: Level | None = None) -> SparseTensor:
        """Other features at the same sites, in that level's order or else as programs see them."""
        other = object.__new__(SparseTensor)
        other._feats, other._sites, other._caches = feats, self._sites, self._caches
        other._order = order if order is not None and order.is_unsorted else None
        other.stride, other.spatial_range = self.stride, self.spatial_range
        return other

    def _moved(self, sites: Sites, level: Level, stride: Axes, spatial_range: Any) -> SparseTensor:
        other = self._with(None, level)
        other._sites, other.stride, other.spatial_range = sites, stride, spatial_range
        return other

    def _placed(self, feats: Tensor, coords: Tensor) -> SparseTensor:
        self.feats = feats
        if coords is not self.coords:
            self.coords = coords
        return self

    # As in TorchSparse, these change the tensor itself.

    def to(self, device: Any, non_blocking: bool = True) -> SparseTensor:
        # A copy to the host that does not block could be read before it has arrived.
        feats = self.feats.to(device, non_blocking=non_blocking and not self.feats.is_cuda)
        coords = self.coords.to(feats.device, non_blocking=non_blocking and feats.is_cuda)
        return self._placed(feats, coords)

    def cuda(self) -> SparseTensor:
        return self._placed(self.feats.cuda(), self.coords.cuda())

    def pin_memory(self) -> SparseTensor:
        return copy.copy(self)._placed(self.feats.pin_memory(), self.coords.pin_memory())

    def cpu(self) -> SparseTensor:
        return self._placed(self.feats.cpu(), self.coords.cpu())

    def half(self) -> SparseTensor:
        self._feats = self._feats.half()
        return self

    def detach(self) -> SparseTensor:
        self._feats = self._feats.detach()
        return self

    def dense(self) -> Tensor:
        if self.spatial_range is None:
            raise ValueError("dense() needs a tensor with a spatial_range")
        return to_dense(self.feats, self.coords, self.spatial_range)

    def __add__(self, other: SparseTensor) -> SparseTensor:
        order, feats = self._as_held()
        if other._order is order:
            return self._with(feats + other._feats, order)
        return self._with(self.feats + other.feats)

    def __copy__(self) -> SparseTensor:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def __getstate__(self) -> dict[str, Any]:
        feats = self.feats
        return {**self.__dict__, "_feats": feats}


def check_sparse(tensor: Any) -> None:
    if not isinstance(tensor, SparseTensor):
        raise TypeError(f"input must be a SparseTensor, not {type(tensor).__name__}")


class PointTensor(Container, features="F"):
    """Features `F` at floating-point coordinates `C`, with room for their links to voxels."""

    def __init__(self, feats: Any, coords: Any, idx_query: Any = None, weights: Any = None) -> None:
        self.F, self.C = feats, coords
        self.idx_query = {} if idx_query is None else idx_query
        self.weights = {} if weights is None else weights
        self.additional_features: dict[str, Any] = {"idx_query": {}, "counts": {}}

    def to(self, device: Any, non_blocking: bool = True) -> PointTensor:
        non_blocking = non_blocking and not self.F.is_cuda
        self.F, self.C = (each.to(device, non_blocking=non_blocking) for each in (self.F, self.C))
        return self

    def cuda(self) -> PointTensor:
        self.F, self.C = self.F.cuda(), self.C.cuda()
        return self

    def pin_memory(self) -> PointTensor:
        pinned = copy.copy(self)
        pinned.F, pinned.C = self.F.pin_memory(), self.C.pin_memory()
        return pinned

    def detach(self) -> PointTensor:
        self.F, self.C = self.F.detach(), self.C.detach()
        return self

    def __add__(self, other: PointTensor) -> PointTensor:
        total = PointTensor(self.F + other.F, self.C, self.idx_query, self.weights)
        total.additional_features = self.additional_features
        return total


allow_loading(SparseTensor, PointTensor, Sites, TensorCache, CoordinateMaps, Visit)
