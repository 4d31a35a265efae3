"""Sparse convolutions, whose weights are [out, x, y, z, in]."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxen._core.containers import allow_loading
from voxen._core.functions import multiply
from voxen._core.maps import as_int32
from voxen._core.runtime import autocast_dtype_of, eager
from voxen._core.symbols import deferred
from voxen.flex_gemm.volumes import check_feats, extent_of, layout_of
from voxen.spconv.pairing import build_pairs
from voxen.spconv.shapes import Kind, Shape
from voxen.spconv.sites import Extent, Layout


class Algorithm:
    EXPLICIT_GEMM = "explicit_gemm"
    IMPLICIT_GEMM = "implicit_gemm"
    IMPLICIT_GEMM_SPLITK = "implicit_gemm_splitk"
    MASKED_IMPLICIT_GEMM = "masked_implicit_gemm"
    MASKED_IMPLICIT_GEMM_SPLITK = "masked_implicit_gemm_splitk"


class SerializationMode:
    BXYZ = 0
    Z_ORDER = 1
    HILBERT = 2


class SparseConv3dOutCoordAlgorithm:
    HASHMAP = 0
    EXPAND_UNIQUE = 1


SERIALIZATION_MODE = SerializationMode.BXYZ  # The order of new coordinates. Users assign to it.

_ALGORITHMS = tuple(value for name, value in vars(Algorithm).items() if name.isupper())


def set_algorithm(algorithm: str) -> None:
    """Has no effect: the engine chooses its own kernels."""
    if algorithm not in _ALGORITHMS:
        raise ValueError(f"algorithm is {algorithm!r}; use one of {', '.join(_ALGORITHMS)}")


def set_hashmap_ratio(ratio: float) -> None:
    """Has no effect: the engine sizes its own tables."""


class SubMConv3dNeighborCache(NamedTuple):
    """The coordinates' map, which keeps its kernel maps."""

    layout: Layout

    def __reduce__(self) -> tuple[Any, ...]:
        return _cache_for, (self.layout.map.coordinates(), self.layout.extent)


def _cache_for(coords: Tensor, extent: Extent) -> SubMConv3dNeighborCache:
    return SubMConv3dNeighborCache(layout_of(coords, extent))


class SparseConv3dNeighborCache:
    """It shares no tensor with the program, which may edit its coordinates in place."""

    def __init__(
        self, coords: Tensor, extent: Extent, window: Shape, out_coords: Tensor | None
    ) -> None:
        source = self.given = layout_of(coords, extent)
        self.window = window
        source.map.read_first_duplicates()
        if out_coords is None:
            out_coords = _reached_coords(source, window)
        self.target, inserted = source.core.insert(as_int32(out_coords, "out_coords"), (1, 1, 1))
        self.target.keep_duplicates(inserted)
        # Onto given sites, a layer has the reversed pairs of its transposed twin.
        twin = window._replace(kind=Kind.TRANSPOSED)
        self.kernel_map = build_pairs(source, twin, source._replace(map=self.target))[0]

    def __reduce__(self) -> tuple[Any, ...]:
        coords, out_coords = self.given.map.coordinates(), self.target.coordinates()
        return type(self), (coords, self.given.extent, self.window, out_coords)


allow_loading(_cache_for, SparseConv3dNeighborCache)


def _kernel_size(weight: Tensor) -> tuple[int, ...]:
    if weight.ndim != 5:
        raise ValueError(f"weight has the shape {list(weight.shape)}, not [out, x, y, z, in]")
    return tuple(int(each) for each in tuple(weight.shape)[1:4])


def _axes(values: Sequence[int], name: str, least: int) -> tuple[int, ...]:
    if not isinstance(values, Sequence) or len(values) != 3 or min(values) < least:
        raise ValueError(f"{name} is {values!r}; give three integers of at least {least}")
    return tuple(map(operator.index, values))


@eager
def sparse_submanifold_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: SubMConv3dNeighborCache | None = None,
    dilation: Sequence[int] = (1, 1, 1),
) -> tuple[Tensor, SubMConv3dNeighborCache]:
    """The features at the same rows, and a cache that stands for `coords` in later calls."""
    size = _kernel_size(weight)
    if any(each % 2 == 0 for each in size):
        raise ValueError(f"the kernel's size is {list(size)}; a submanifold needs odd sizes")
    window = Shape.submanifold(size, _axes(dilation, "dilation", 1))
    if neighbor_cache is None:
        neighbor_cache = _cache_for(coords, extent_of(shape))
    layout = neighbor_cache.layout
    check_feats(feats, layout.map.rows)
    kernel_map = layout.map.kernel_maps.get(window)
    if kernel_map is None:
        kernel_map = layout.map.kernel_maps[window] = build_pairs(layout, window, None)[0]
    return multiply("out_major", layout.map.carry(feats), weight, bias, kernel_map), neighbor_cache


def _reached_coords(source: Layout, window: Shape) -> Tensor:
    """Those whose window holds an input, by batch and then by x, y and z."""
    if SERIALIZATION_MODE != SerializationMode.BXYZ:
        raise NotImplementedError(
            "Voxen orders new coordinates only as SerializationMode.BXYZ; for another order, pass "
            "them as out_coords"
        )
    coords = build_pairs(source, window, None)[1].map.coordinates()
    for column in reversed(range(4)):
        coords = coords[torch.sort(coords[:, column], stable=True).indices]
    return coords


def _like_convolved(recording: Any, step: Any, feats: Tensor, weight: Tensor, *_: Any) -> Any:
    dtype = autocast_dtype_of(feats) or feats.dtype
    out = recording.tensor(recording.item(step, 0), (None, weight.shape[0]), dtype, feats.device)
    coords = recording.tensor(recording.item(step, 1), (None, 4), torch.int32, feats.device)
    return out, coords, recording.opaque(recording.item(step, 2), "a neighbor cache")


@deferred(_like_convolved)
def _convolve(
    feats: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: Shape,
    cache: SparseConv3dNeighborCache | None,
    coords: Tensor,
    extent: Extent,
    out_coords: Tensor | None,
) -> tuple[Tensor, Tensor, SparseConv3dNeighborCache]:
    cache = cache or SparseConv3dNeighborCache(coords, extent, window, out_coords)
    if cache.window != window:
        raise ValueError(f"neighbor_cache belongs to {cache.window}, not to {window}")
    out_coords = cache.target.coordinates() if out_coords is None else out_coords
    if out_coords.shape != (cache.target.rows, 4):
        raise ValueError(
            f"neighbor_cache is for {cache.target.rows} out_coords, not for {len(out_coords)}"
        )
    check_feats(feats, cache.given.map.rows)
    return multiply("out_major", feats, weight, bias, cache.kernel_map), out_coords.int(), cache


@eager
def sparse_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: SparseConv3dNeighborCache | None = None,
    out_coords: Tensor | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] = (0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
) -> tuple[Tensor, Tensor, SparseConv3dNeighborCache]:
    """A dense convolution's values at `out_coords`, or wherever its window holds an input.

    It returns them, their coordinates, and a cache for calls with the same geometry.
    """
    steps = _axes(stride, "stride", 1), _axes(padding, "padding", 0), _axes(dilation, "dilation", 1)
    window = Shape(Kind.REGULAR, _kernel_size(weight), *steps)
    extent = extent_of(shape)
    return _convolve(feats, weight, bias, window, neighbor_cache, coords, extent, out_coords)
