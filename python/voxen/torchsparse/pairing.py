"""Which rows a layer pairs, and what `kmaps` remembers of that."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxen._core import functions
from voxen._core.containers import allow_loading
from voxen._core.maps import KernelMap
from voxen._core.symbols import THREAD
from voxen.spconv.itinerary import Itinerary
from voxen.spconv.sites import Layout
from voxen.torchsparse import dialect, edges
from voxen.torchsparse.axes import ONES, Axes, centring
from voxen.torchsparse.caches import TensorCache
from voxen.torchsparse.resampling import sites_by_replacement
from voxen.torchsparse.shapes import Rule, Shape, plan
from voxen.torchsparse.sites import Level, Sites, new_level, sorted_map
from voxen.torchsparse.tensor import SparseTensor

# A layer's kernel map, its input's features in the map's order, and its output without features.
Paired = tuple[KernelMap, Tensor, SparseTensor]


class Pairing(NamedTuple):
    """An entry of `kmaps`."""

    shape: Shape
    fine_sites: Sites
    fine: Level
    fine_range: Any
    coarse_sites: Sites
    coarse: Level
    coarse_range: Any
    given: Tensor | None = None  # The coarse sites, if the program has chosen them.

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.shape, self.fine_sites, self.fine.unit, self.fine_range, self.given)


def _restored(
    shape: Shape, sites: Sites, unit: Axes, spatial_range: Any, given: Tensor | None = None
) -> Pairing:
    level = sites.level(unit)
    if given is not None:
        return _given_pairing(shape, sites, level, spatial_range, given)
    target = _build(_layout(level, spatial_range), (shape, False, True), None)[1]
    return _pairing(shape, sites, level, spatial_range, target, True)


allow_loading(_restored, Shape, Rule)


def _pairing(
    shape: Shape, sites: Sites, fine: Level, fine_range: Any, target: Layout, is_sorted: bool
) -> Pairing:
    coarse = Level(fine.core, target.map, shape.unit_after(fine.unit), not is_sorted)
    return Pairing(
        shape, sites, fine, fine_range, Sites(None, coarse), coarse, target.extent or None
    )


def _given_pairing(
    shape: Shape, sites: Sites, fine: Level, fine_range: Any, given: Tensor
) -> Pairing:
    coarse = new_level(given, shape.unit_after(fine.unit), fine.core)
    extent = fine_range and edges.output_extent(shape, tuple(fine_range))
    return Pairing(shape, sites, fine, fine_range, Sites(given, coarse), coarse, extent, given)


def _times(first: Axes, second: Axes) -> Axes:
    return tuple(map(operator.mul, first, second))


def _over(first: Axes, second: Axes) -> Axes:
    return tuple(map(operator.floordiv, first, second))


def _layout(level: Level, spatial_range: Any) -> Layout:
    return Layout(level.core, level.map, () if spatial_range is None else tuple(spatial_range))


def _build(
    source: Layout, request: Any, onto: Layout | None, features: Any = None
) -> tuple[KernelMap, Layout]:
    """`request` is a shape, and whether to reverse its pairs and to sort new sites.

    A trace needs the features.
    """
    shape, reverses, sorts = request
    core, (pairs, backwards, *_) = source.core, plan(shape)
    if onto is not None:
        return core.relate(source.map, onto.map, backwards if reverses else pairs)[0], onto
    extent = source.extent and edges.output_extent(shape, source.extent)
    reach = edges.bounded_reach(source, shape, extent)
    if reach is None:
        made = edges.cut_sites(core, source.map, shape, extent)
    else:
        kernel_map, made = core.relate(source.map, None, reach)
        if reach.offsets == pairs.offsets and not sorts:
            return kernel_map, Layout(core, made, extent)
        if features is not None:  # In a graph, only a node can make a map.
            functions.pool(features, kernel_map, functions.Reduction.SUM, False)
    made = sorted_map(core, made) if sorts else made
    return core.relate(source.map, made, pairs)[0], Layout(core, made, extent)


def _sorts() -> bool:
    """Otherwise features are sorted when they are read, and autograd sees a branch of its own."""
    return THREAD.recording is None and torch.is_grad_enabled()


def _relate(
    source: Layout, shape: Shape, reverses: bool, onto: Layout | None, features: Tensor
) -> tuple[KernelMap, Layout]:
    request = shape, reverses, onto is None and _sorts()
    if THREAD.recording is not None:
        return _build(source, request, onto, features)
    core = source.core
    if core.itinerary is None:
        core.itinerary = Itinerary(source, (request, features.shape[1]), _build)
    return core.itinerary.relate(source, request, onto)


def paired_before(x: Any, size: Axes) -> KernelMap | None:
    """The kernel map of an odd size, if pair_in_place() would have nothing to make or refuse."""
    if type(x) is not SparseTensor:
        return None
    level, features = x._sites.current(), x._feats
    if (
        level is None
        or x._order is not (level if level.is_unsorted else None)
        or (dialect.is_legacy and level.unit != x.stride)
        or type(features) is not Tensor
        or features.ndim != 2
        or features.shape[0] != level.map._rows
        or x.stride not in x._caches.visits()
    ):
        return None
    return level.map.kernel_maps.get(size)


def pair_in_place(x: SparseTensor, shape: Shape, reverses: bool) -> Paired:
    """For a layer without a stride."""
    level, features = x._on_map()
    kernel_maps, extent = level.map.kernel_maps, x.spatial_range
    is_odd = math.prod(shape.size) % 2 == 1  # Then all rules agree.
    key = shape.size if is_odd and not reverses else (shape, reverses)
    kernel_map = kernel_maps.get(key)
    if kernel_map is None:
        source = _layout(level, extent)
        kernel_map = _relate(source, shape, reverses, source, features)[0]
        kernel_maps[key] = kernel_map
    out = x._with(features, level)
    if reverses:
        out.spatial_range = x._caches.range_at(x.stride, x._sites, extent)
    elif extent is not None and not (is_odd and shape.padding == centring(shape.size)):
        # The range changes only once for each size, since TorchSparse keeps it with the pairs.
        changed = edges.output_extent(shape, tuple(extent))
        out.spatial_range = x._caches.kmaps.setdefault((x.stride, shape.size, ONES), changed)
    return kernel_map, features, out


def _is_same_range(first: Any, second: Any) -> bool:
    return first is second or (THREAD.recording is None and first == second)


def _settled_pairing(x: SparseTensor, level: Level, shape: Shape, key: Any) -> Pairing | None:
    """That of an equal layer on this input, or one onto sites that the program chooses."""
    known = x._caches.kmaps.get(key)
    if (
        type(known) is Pairing
        and known.fine is level
        and known.shape == shape
        and known.coarse_sites.current() is known.coarse
        and _is_same_range(known.fine_range, x.spatial_range)
    ):
        return known
    given = sites_by_replacement(x._sites, level.unit, shape, x.spatial_range)
    if given is None:
        return None
    return _given_pairing(shape, x._sites, level, x.spatial_range, given)


def pair_onwards(x: SparseTensor, shape: Shape, dilation: Axes) -> Paired:
    """For a strided or generative layer."""
    level, features = x._on_map()
    caches, key = x._caches, (x.stride, shape.size, shape.stride, dilation)
    source, known = _layout(level, x.spatial_range), _settled_pairing(x, level, shape, key)
    if known is not None:
        target = _layout(known.coarse, known.coarse_range)
        kernel_map = _relate(source, shape, False, target, features)[0]
    else:
        kernel_map, target = _relate(source, shape, False, None, features)
        known = _pairing(shape, x._sites, level, x.spatial_range, target, _sorts())
    if shape.generative:
        stride = _over(x.stride, shape.stride)
        caches = TensorCache()  # The input's stays whole, for a checkpoint's second pass.
        caches.visits().update({s: v for s, v in x._caches.visits().items() if s != stride})
    else:
        stride, caches.kmaps[key] = _times(x.stride, shape.stride), known
    out = x._moved(known.coarse_sites, known.coarse, stride, known.coarse_range)
    out._caches = caches
    return kernel_map, features, out


def pair_back(x: SparseTensor, shape: Shape, dilation: Axes) -> Paired:
    """For a transposed layer, which reverses the pairs of the strided one with its arguments."""
    stride = _over(x.stride, shape.stride)
    known = x._caches.kmaps.get((stride, shape.size, shape.stride, dilation))
    if type(known) is not Pairing:
        raise ValueError(
            f"a transposed layer needs an earlier layer with its kernel_size {shape.size}, stride "
            f"{shape.stride} and dilation {dilation} at the tensor stride {stride}, but the "
            f"input's kmaps has {list(x._caches.kmaps) or 'none'}"
        )
    features = x._rows_on(known.coarse)
    source, onto = _layout(known.coarse, known.coarse_range), _layout(known.fine, known.fine_range)
    kernel_map = _relate(source, known.shape, True, onto, features)[0]
    extent = x._caches.range_at(stride, known.fine_sites, known.fine_range)
    return kernel_map, features, x._moved(known.fine_sites, known.fine, stride, extent)
