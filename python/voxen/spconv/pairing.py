"""Which rows a layer pairs, and what an `indice_key` remembers of that."""

from __future__ import annotations

import enum
import functools
import itertools
from array import array
from typing import Any, NamedTuple

from torch import Tensor

from voxen._core.maps import Geometry, KernelMap
from voxen._core.symbols import THREAD, deferred
from voxen.spconv import ops
from voxen.spconv.core import SparseConvTensor
from voxen.spconv.itinerary import Itinerary
from voxen.spconv.sites import Extent, Layout, Sites

Axes = tuple[int, ...]


class Kind(enum.Enum):
    __hash__ = object.__hash__  # An enum's own runs in Python, on every layer's path.

    SUBMANIFOLD = "submanifold"
    REGULAR = "regular"
    TRANSPOSED = "transposed"


class Shape(NamedTuple):
    """All that decides a layer's kernel map, besides its input."""

    kind: Kind
    size: Axes
    stride: Axes
    padding: Axes
    dilation: Axes
    output_padding: Axes = ()

    @classmethod
    @functools.lru_cache(maxsize=1024)
    def submanifold(cls, size: Axes, dilation: Axes) -> Shape:
        padding = tuple(k // 2 * d for k, d in zip(size, dilation, strict=True))
        return cls(Kind.SUBMANIFOLD, size, (1,) * len(size), padding, dilation)

    def __str__(self) -> str:
        steps = f", stride {list(self.stride)}, padding {list(self.padding)}"
        return (
            f"a {self.kind.value} layer with kernel_size {list(self.size)}"
            f"{'' if self.kind is Kind.SUBMANIFOLD else steps} and dilation {list(self.dilation)}"
        )


def per_axis(value: Any, ndim: int, name: str, least: int) -> list[int]:
    given = value.tolist() if hasattr(value, "tolist") else value
    values = list(given) if isinstance(given, (list, tuple)) else [given] * ndim
    if len(values) != ndim or not all(hasattr(v, "__index__") and v >= least for v in values):
        raise ValueError(
            f"{name} is {value!r}; give one integer of at least {least}, or {ndim} of them"
        )
    return [int(each) for each in values]


@functools.lru_cache(maxsize=1024)
def _offsets(shape: Shape) -> bytes:
    """The last axis varies fastest."""
    axes = zip(shape.size, shape.padding, shape.dilation, strict=True)
    positions = [range(-p, k * d - p, d) for k, p, d in axes]
    return array("i", itertools.chain.from_iterable(itertools.product(*positions))).tobytes()


def _like_extent(recording: Any, step: Any, _: Shape, extent: Extent) -> Extent:
    sizes = (recording.integer(recording.item(step, axis)) for axis in range(1, len(extent)))
    return extent[0], *sizes


@deferred(_like_extent, plain=True, shared=True)
@functools.lru_cache(maxsize=1024)
def _output_extent(shape: Shape, extent: Extent) -> Extent:
    window = extent[1:], shape.size, shape.stride, shape.padding, shape.dilation
    if shape.kind is Kind.TRANSPOSED:
        sizes = ops.get_deconv_output_size(*window, shape.output_padding)
    else:
        sizes = ops.get_conv_output_size(*window)
    if min(sizes) < 1:
        raise ValueError(
            f"{shape} turns the spatial_shape {list(extent[1:])} into {sizes}; use more padding"
        )
    return extent[0], *sizes


class Pairing(NamedTuple):
    """An entry of `indice_dict`."""

    shape: Shape
    source: Layout
    target: Layout

    def stored(self) -> StoredPairing:
        return StoredPairing(self.shape, Sites(self.source).indices, self.source.extent)


class StoredPairing(NamedTuple):
    shape: Shape
    indices: Tensor
    extent: Extent

    def restored(self) -> Pairing:
        source = Sites(self.indices).layout(self.extent)
        return Pairing(self.shape, source, _build(source, self.shape, None)[1])


def _build(source: Layout, shape: Shape, onto: Layout | None) -> tuple[KernelMap, Layout]:
    """`onto` asks for the reversed pairs of a layer that had it as its input."""
    core, offsets = source.core, _offsets(shape)
    if onto is not None:
        geometry = Geometry(shape.stride, offsets, shape.kind is Kind.REGULAR)
        return core.relate(source.map, onto.map, geometry)[0], onto
    if shape.kind is Kind.SUBMANIFOLD:
        return core.relate(source.map, source.map, Geometry(shape.stride, offsets))[0], source
    extent = _output_extent(shape, source.extent)
    upper = tuple(size - 1 for size in extent[1:])
    geometry = Geometry(shape.stride, offsets, shape.kind is Kind.TRANSPOSED, upper)
    kernel_map, made = core.relate(source.map, None, geometry)
    return kernel_map, Layout(core, made, extent)


def _relate(
    source: Layout, shape: Shape, key: Any, onto: Layout | None = None
) -> tuple[KernelMap, Layout]:
    if THREAD.recording is not None:
        return _build(source, shape, onto)
    core = source.core
    if core.itinerary is None:
        core.itinerary = Itinerary(source, (shape, key), _build)
    return core.itinerary.relate(source, shape, onto)


def _check_reuse(key: Any, known: Pairing, shape: Shape, source: Layout) -> None:
    remedy = "give each geometry a key of its own"
    if known.shape != shape:
        raise ValueError(f"indice_key {key!r} belongs to {known.shape}, not {shape}; {remedy}")
    earlier = known.source
    if earlier.extent != source.extent or earlier.map.rows != source.map.rows:
        raise ValueError(
            f"indice_key {key!r} belongs to an input of {earlier.map.rows} rows in the "
            f"spatial_shape {list(earlier.extent[1:])}, not {source.map.rows} rows in "
            f"{list(source.extent[1:])}; {remedy}"
        )


def paired_before(x: SparseConvTensor, key: Any, size: Any, dilation: Any) -> KernelMap | None:
    """A submanifold layer's kernel map, if pair() would have nothing to make, note or refuse."""
    known, sites = x.indice_dict.get(key), x._sites
    if known is None or known.source is not sites._layout or type(x.features) is not Tensor:
        return None
    shape, (_, on, extent), _ = known
    if (
        (shape.size, shape.dilation, extent)
        == (tuple(size), tuple(dilation), (x.batch_size, *x.spatial_shape))
        and (sites._indices is None or sites._indices._version == sites._version)
        and x.features.shape[:-1] == (on._rows,)
    ):
        return on.kernel_maps.get(shape)
    return None


def pair(
    x: SparseConvTensor, source: Layout, shape: Shape, key: Any
) -> tuple[KernelMap, SparseConvTensor]:
    """The layer's kernel map, and its output, which still has the input's features."""
    if len(shape.size) != len(source.extent) - 1:
        raise ValueError(
            f"the layer is for {len(shape.size)} spatial axes, but the input has "
            f"{len(source.extent) - 1}"
        )
    known = None if key is None else x.indice_dict.get(key)
    if known is not None and (known.source is not source or known.shape is not shape):
        _check_reuse(key, known, shape, source)
    if shape.kind is Kind.SUBMANIFOLD:
        kernel_maps, target, out = source.map.kernel_maps, source, x.replace_feature(x.features)
        kernel_map = kernel_maps.get(shape)
        if kernel_map is None:
            kernel_map = kernel_maps[shape] = _relate(source, shape, key)[0]
    else:
        kernel_map, target = _relate(source, shape, key)
        out = x._moved(x.features, target)
    if key is not None and (known is None or known.source.map is not source.map):
        out.indice_dict = {**x.indice_dict, key: Pairing(shape, source, target)}
    return kernel_map, out


def pair_inversely(
    x: SparseConvTensor, source: Layout, size: Axes, key: Any
) -> tuple[KernelMap, Layout]:
    """The reversed pairs of the layer with that key, and that layer's input."""
    known: Pairing | None = x.find_indice_pair(key)
    if known is None or known.shape.kind is Kind.SUBMANIFOLD:
        keys = [k for k, v in x.indice_dict.items() if v.shape.kind is not Kind.SUBMANIFOLD]
        raise ValueError(
            "an inverse convolution needs the indice_key of an earlier regular layer or pool, "
            f"but has {key!r}; the input has passed through {keys or 'none'}"
        )
    shape, fine, coarse = known
    if shape.size != size:
        raise ValueError(f"indice_key {key!r} belongs to {shape}, not to kernel_size {list(size)}")
    if coarse.map.rows != source.map.rows:
        raise ValueError(
            f"indice_key {key!r} belongs to a layer with {coarse.map.rows} output rows, but the "
            f"input has {source.map.rows}; an inverse convolution must get its partner's sites"
        )
    return _relate(coarse, shape, key, fine)
