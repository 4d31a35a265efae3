"""Which rows a layer pairs, and what an `indice_key` remembers of that."""

from __future__ import annotations

import functools
import math
import warnings
from typing import Any, NamedTuple

from torch import Tensor

from voxen._core.containers import allow_loading
from voxen._core.maps import Geometry, KernelMap, Map
from voxen._core.symbols import THREAD
from voxen.spconv.core import SparseConvTensor
from voxen.spconv.itinerary import Itinerary
from voxen.spconv.pair_tables import PairTables
from voxen.spconv.shapes import Axes, Kind, Shape, offsets_of, output_extent
from voxen.spconv.sites import Extent, Layout, Sites

_FEW_DUPLICATES = 1000


class _Ends(NamedTuple):
    shape: Shape
    source: Layout
    target: Layout


class Pairing(_Ends, PairTables):
    """An entry of `indice_dict`."""

    __slots__ = ()

    def stored(self) -> StoredPairing:
        return StoredPairing(self.shape, Sites(self.source).indices, self.source.extent)


class StoredPairing(NamedTuple):
    shape: Shape
    indices: Tensor
    extent: Extent

    def restored(self, device: Any = None) -> Pairing:
        source = Sites(self.indices.to(device)).layout(self.extent)
        return Pairing(self.shape, source, build_pairs(source, self.shape, None)[1])


allow_loading(StoredPairing, Shape, Kind)


@functools.lru_cache(maxsize=1024)
def _onto_input(shape: Shape) -> Geometry:
    """That of a submanifold layer, or of a strided one's inverse."""
    return Geometry(shape.stride, offsets_of(shape), shape.kind is Kind.REGULAR)


def build_pairs(source: Layout, shape: Shape, onto: Layout | None) -> tuple[KernelMap, Layout]:
    """`onto` asks for the reversed pairs of a layer that had it as its input."""
    core = source.core
    if onto is not None or shape.kind is Kind.SUBMANIFOLD:
        target = onto or source
        return core.relate(source.map, target.map, _onto_input(shape))[0], target
    extent = output_extent(shape, source.extent)
    upper = tuple(size - 1 for size in extent[1:])
    geometry = Geometry(shape.stride, offsets_of(shape), shape.kind is Kind.TRANSPOSED, upper)
    kernel_map, made = core.relate(source.map, None, geometry)
    return kernel_map, Layout(core, made, extent)


def _relate(
    source: Layout, shape: Shape, key: Any, onto: Layout | None = None
) -> tuple[KernelMap, Layout]:
    if THREAD.recording is not None:
        return build_pairs(source, shape, onto)
    core = source.core
    if core.itinerary is None:
        core.itinerary = Itinerary(source, (shape, key), build_pairs)
    return core.itinerary.relate(source, shape, onto)


def _check_reuse(key: Any, known: Pairing, shape: Shape, source: Layout) -> None:
    remedy = "give each geometry a key of its own"
    if known.shape != shape._replace(idle=0):
        raise ValueError(f"indice_key {key!r} belongs to {known.shape}, not {shape}; {remedy}")
    earlier = known.source
    if earlier.extent != source.extent or earlier.map.rows != source.map.rows:
        raise ValueError(
            f"indice_key {key!r} belongs to an input of {earlier.map.rows} rows in the "
            f"spatial_shape {list(earlier.extent[1:])}, not {source.map.rows} rows in "
            f"{list(source.extent[1:])}; {remedy}"
        )


def _warn_of_duplicates(on: Map) -> None:
    """Some are usual, as where two scenes are mixed, and hardly matter."""
    if THREAD.recording is not None or on.duplicates is None:
        return
    if on.rows - on.duplicates.voxels > max(on.rows // 4, _FEW_DUPLICATES):
        warnings.warn(
            "over a quarter of a submanifold layer's rows repeat an index. spconv gives such rows "
            "half of the kernel and Voxen all of it, so weights that were trained with spconv may "
            "lose accuracy; see docs/spconv.md",
            stacklevel=1,
        )


def paired_before(x: SparseConvTensor, key: Any, size: Any, dilation: Any) -> KernelMap | None:
    """A submanifold layer's kernel map, if pair() would have nothing to make or note."""
    known, sites = x.indice_dict.get(key), x._sites
    if known is None or known.source is not sites._layout or type(x.features) is not Tensor:
        return None
    shape, (_, on, extent), _ = known
    is_same = (
        [*shape.size] == size
        and [*shape.dilation] == dilation
        and extent == (x.batch_size, *x.spatial_shape)
        and (sites._indices is None or sites._indices._version == sites._version)
    )
    return on.kernel_maps.get(shape) if is_same else None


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
            _warn_of_duplicates(source.map)
            kernel_map = kernel_maps[shape] = _relate(source, shape, key)[0]
    else:
        kernel_map, target = _relate(source, shape, key)
        out = x._moved(x.features, target)
    if key is not None and (known is None or known.source.map is not source.map):
        out.indice_dict = {**x.indice_dict, key: Pairing(shape, source, target)}
    return kernel_map, out


def pair_as_version_1(
    x: SparseConvTensor, source: Layout, shape: Shape, key: Any
) -> tuple[KernelMap, SparseConvTensor]:
    """spconv 1 gives all layers with one key the first one's pairs, on other branches too."""
    known = x.find_indice_pair(key)
    if known is not None and known.shape != shape and known.shape.kind is shape.kind:
        idle = math.prod(shape.size) - math.prod(known.shape.size)
        if idle >= 0:
            warnings.warn(
                f"indice_key {key!r} belongs to {known.shape}. As in spconv 1, {shape} takes those "
                "pairs for its own; give it another key unless its weights were trained so",
                stacklevel=2,
            )
            shape = known.shape._replace(idle=idle)
    kernel_map, out = pair(x, source, shape, key)
    if out.indice_dict is not x.indice_dict:
        entry = out.indice_dict[key]
        out.indice_dict = x.indice_dict
        x.indice_dict[key] = entry._replace(shape=entry.shape._replace(idle=0))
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
