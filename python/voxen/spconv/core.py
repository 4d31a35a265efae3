"""Features at indices within a spatial shape."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from voxen._core import functions
from voxen._core.containers import Container, allow_loading
from voxen._core.functions import Reduction
from voxen._core.maps import Grid
from voxen._core.runtime import eager
from voxen._core.symbols import THREAD, deferred, whole
from voxen.spconv.sites import Layout, Sites


class ConvAlgo(enum.Enum):
    """Accepted, and of no effect: the engine chooses its kernels."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


def per_axis(value: Any, ndim: int, name: str, least: int) -> list[int]:
    given = value.tolist() if hasattr(value, "tolist") else value
    values = list(given) if isinstance(given, (list, tuple)) else [given] * ndim
    if len(values) != ndim or not all(hasattr(v, "__index__") and v >= least for v in values):
        raise ValueError(
            f"{name} is {value!r}; give one integer of at least {least}, or {ndim} of them"
        )
    return [int(each) for each in values]


def _check_matrix(value: Any, name: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
    if value.ndim != 2:
        raise ValueError(f"{name} has the shape {list(value.shape)}, but must have two axes")


def _sites_of(indices: Tensor) -> Sites:
    _check_matrix(indices, "indices")
    if indices.is_floating_point():
        raise TypeError(f"indices has dtype {indices.dtype}; convert it with .int()")
    return Sites.of(indices)


def _refuse(features: Tensor, layout: Layout) -> NoReturn:
    _check_matrix(features, "features")
    if len(features) != layout.map.rows:
        raise ValueError(f"features has {len(features)} rows, but indices has {layout.map.rows}")
    raise ValueError(f"features is on {features.device}, but indices is on {layout.core.device}")


def _like_dense(recording: Any, step: Any, features: Tensor, layout: Layout, first: bool) -> Any:
    return recording.dense(step, features, layout.map, layout.extent, first)


@deferred(_like_dense)
def _to_dense(features: Tensor, layout: Layout, channels_first: bool) -> Tensor:
    batches, *shape = layout.extent
    if layout.map.duplicates is not None:
        features = functions.quantize(features, layout.map.duplicates, Reduction.FIRST)
    grid = Grid(batches, shape, [0] * len(shape), [1] * len(shape))
    cells = functions.quantize(features, layout.map.to_grid(grid), Reduction.FIRST)
    cells = cells.view(batches, *shape, features.shape[1])
    return cells.movedim(-1, 1).contiguous() if channels_first else cells


class SparseConvTensor(Container, features="features"):
    """`features` is [N, C], and `indices` int32 [N, 1 + D] with the batch index first."""

    # Projects copy these from tensor to tensor. They have no effect.
    grid = voxel_num = thrust_allocator = force_algo = int8_scale = _timer = None
    benchmark = is_quantized = False

    @functools.cached_property
    def benchmark_record(self) -> dict[Any, Any]:
        return {}

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Any = None,
        voxel_num: Any = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        _check_matrix(features, "features")
        self.features = features
        self.spatial_shape = list(map(whole, spatial_shape))
        self.batch_size = whole(batch_size)
        self.indice_dict = {} if indice_dict is None else indice_dict
        self._sites = _sites_of(indices)
        if grid is not None or voxel_num is not None or benchmark or force_algo is not None:
            vars(self).update(
                grid=grid, voxel_num=voxel_num, benchmark=benchmark, force_algo=force_algo
            )
        if THREAD.recording is not None:  # So that layers without a window join the graph too.
            self._layout()

    @classmethod
    def from_dense(cls, x: Tensor) -> SparseConvTensor:
        """Keeps the sites of [B, *shape, C] that have a non-zero channel."""
        active = (x != 0).any(-1)
        return cls(x[active], active.nonzero().int(), x.shape[1:-1], x.shape[0])

    @property
    def _features(self) -> Tensor:
        return self.features

    @_features.setter
    def _features(self, features: Tensor) -> None:
        self.features = features

    @property
    def indices(self) -> Tensor:
        return self._sites.indices

    @indices.setter
    def indices(self, indices: Tensor) -> None:
        self._sites = _sites_of(indices)

    def _layout(self) -> Layout:
        layout = self._sites.layout((self.batch_size, *self.spatial_shape))
        features = self.features
        if THREAD.recording is not None:
            layout.map.carry(features, layout.extent[1:])
        elif not (
            isinstance(features, Tensor)
            and features.ndim == 2
            and features.shape[0] == layout.map.rows
            and features.device == layout.core.device
        ):
            _refuse(features, layout)
        return layout

    def replace_feature(self, feature: Tensor) -> SparseConvTensor:
        """Other features at the same indices. The row count is checked by the next layer."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy()
        other.features = feature
        return other

    def shadow_copy(self) -> SparseConvTensor:
        return self.replace_feature(self.features)

    def _moved(self, features: Tensor, layout: Layout) -> SparseConvTensor:
        other = self.replace_feature(features)
        other._sites, other.spatial_shape = Sites(layout), list(layout.extent[1:])
        return other

    def to(self, *args: Any, **kwargs: Any) -> SparseConvTensor:
        """A tensor with features.to(...), whose indices and keys follow to their device."""
        other = self.replace_feature(self.features.to(*args, **kwargs))
        device = other.features.device
        if device != self.features.device:
            other.indices = self.indices.to(device)
            pairings = self.indice_dict.items()
            other.indice_dict = {key: each.stored().restored(device) for key, each in pairings}
        return other

    def cuda(self, device: Any = None) -> SparseConvTensor:
        return self.to("cuda" if device is None else device)

    def cpu(self) -> SparseConvTensor:
        return self.to("cpu")

    def pin_memory(self) -> SparseConvTensor:
        other = self.replace_feature(self.features.pin_memory())
        other.indices = self.indices.pin_memory()
        return other

    def select_by_index(self, valid_indices: Tensor) -> SparseConvTensor:
        features, indices = self.features[valid_indices], self.indices[valid_indices]
        return SparseConvTensor(features, indices, self.spatial_shape, self.batch_size)

    def find_indice_pair(self, key: Any) -> Any:
        return None if key is None else self.indice_dict.get(key)

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    @property
    def sparity(self) -> float:
        return self.features.shape[0] / self.spatial_size / self.batch_size

    @eager
    def dense(self, channels_first: bool = True) -> Tensor:
        """[B, C, *shape] or [B, *shape, C]. Of rows with one index, the first is taken."""
        return _to_dense(self.features, self._layout(), channels_first)

    def __add__(self, other: Any) -> SparseConvTensor:
        return self.replace_feature(self.features + getattr(other, "features", other))

    __radd__ = __add__

    def __iadd__(self, other: Any) -> SparseConvTensor:
        self.features += getattr(other, "features", other)
        return self

    def minus(self) -> SparseConvTensor:
        return self.replace_feature(-self.features)

    def __getstate__(self) -> dict[str, Any]:
        pairings = {key: pairing.stored() for key, pairing in self.indice_dict.items()}
        return {**self.__dict__, "indice_dict": pairings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        pairings = {key: stored.restored() for key, stored in state["indice_dict"].items()}
        self.__dict__.update(state, indice_dict=pairings)

    def __copy__(self) -> SparseConvTensor:
        return self.shadow_copy()

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"


allow_loading(SparseConvTensor, Sites, ConvAlgo)


def scatter_nd(indices: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    """Zeros of that shape, with `updates` at the distinct positions in the rows of `indices`."""
    positions = tuple(indices.long().flatten(0, -2).unbind(1))
    rows = updates.reshape(len(positions[0]), *shape[len(positions) :])
    return torch.index_put(updates.new_zeros(tuple(shape)), positions, rows)


def expand_nd(ndim: int, val: Any) -> list[int]:
    return per_axis(val, ndim, "the value", 0)


def check_sparse(tensor: Any) -> Layout:
    """The layout of a layer's argument."""
    if not isinstance(tensor, SparseConvTensor):
        raise TypeError(f"input must be a SparseConvTensor, not {type(tensor).__name__}")
    return tensor._layout()
