"""Making the sites of a strided or generative layer, cut at the edges as TorchSparse cuts them."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor

from voxen._core.maps import Geometry, Manager, Map
from voxen._core.symbols import deferred
from voxen.spconv.shapes import extent_rule
from voxen.spconv.sites import Extent, Layout
from voxen.torchsparse.axes import ONES, ZEROS, Axes, get_kernel_offsets
from voxen.torchsparse.shapes import Edge, Shape, plan
from voxen.torchsparse.sites import is_exporting

_FAR = (2**30,) * 3


def _no_room(shape: Shape, where: str) -> ValueError:
    return ValueError(
        f"no window of kernel_size {shape.size} with padding {shape.padding} fits into {where}; "
        "use more padding, or give the tensor a larger spatial_range"
    )


@extent_rule
def output_extent(shape: Shape, extent: Extent) -> Extent:
    """The next spatial_range. TorchSparse divides it by the stride of a generative layer too."""
    sizes = tuple(last + 1 for last in shape.last_outputs(n - 1 for n in extent[1:]))
    if min(sizes) < 1 and not shape.keeps_sites:
        raise _no_room(shape, f"the spatial_range {extent}")
    return extent[0], *sizes


def _like_upper(recording: Any, step: Any, *_: Any) -> Axes:
    return tuple(recording.integer(recording.item(step, axis)) for axis in range(3))


@deferred(_like_upper)
def _upper_from_input(source: Map, shape: Shape) -> Axes:
    if source.rows == 0:
        return ZEROS
    lowest, highest = source.span()
    upper = shape.last_outputs(highest)
    if min(upper) < 0:
        raise _no_room(shape, f"an input whose coordinates end at {list(highest)}")
    if min(lowest) < 0:
        warnings.warn(
            "as in TorchSparse 2.1, a strided layer drops the sites with negative coordinates; "
            "move the input, or call torchsparse.tensor.set_allow_negative_coordinates(True)",
            stacklevel=1,
        )
    return upper


def _warn_of_export(remedy: str = "") -> None:
    warnings.warn(
        "TorchSparse cuts a layer's sites at an edge that depends on each input, which a model "
        f"file cannot do, so its results will differ near that edge{remedy}",
        stacklevel=1,
    )


def bounded_reach(source: Layout, shape: Shape, extent: Extent) -> Geometry | None:
    """The geometry that generates the sites, if there is one. `extent` is the output's."""
    *_, reach, edge = plan(shape)
    if edge is Edge.OPEN or (edge is Edge.CLAMPED and not extent):
        return reach
    upper = tuple(size - 1 for size in extent[1:])
    if edge is Edge.DENSE and not shape.allows_negative:
        if not upper and is_exporting():
            _warn_of_export("; give the example a spatial_range to fix the edge")
            upper = _FAR
        return reach._replace(upper=upper or _upper_from_input(source.map, shape))
    if not is_exporting():
        return None
    _warn_of_export()
    return reach._replace(upper=upper) if edge is Edge.CLAMPED else reach


def _clamped(source: Map, shape: Shape, extent: Extent) -> Tensor:
    coords = source.coordinates()
    offsets = get_kernel_offsets(shape.size, device=coords.device)
    reached = coords[:, None, 1:] * coords.new_tensor(shape.stride) + offsets
    reached = reached.clamp_(min=0).minimum(coords.new_tensor(extent[1:]) - 1)
    return torch.cat([coords[:, None, :1].expand(-1, len(offsets), 1), reached], 2).view(-1, 4)


def _like_map(recording: Any, step: Any, core: Any, *_: Any) -> Map:
    return core.given_map(step)


@deferred(_like_map)
def cut_sites(core: Manager, source: Map, shape: Shape, extent: Extent) -> Map:
    """For the edges that no geometry has."""
    *_, reach, edge = plan(shape)
    if edge is Edge.CLAMPED:
        return core.insert(_clamped(source, shape, extent), ONES)[0]
    lowest, highest = source.span()
    reached = core.relate(source, None, reach)[1]
    sites = reached.coordinates()[:, 1:]
    if edge is Edge.ABOVE_INPUT:
        kept = sites * sites.new_tensor(shape.stride) >= sites.new_tensor(lowest)
    else:
        axes = zip(lowest, shape.size, shape.stride, shape.padding, strict=True)
        lower = [int((low - 2 * p + k - 1) / s) for low, k, s, p in axes]  # Rounds towards zero.
        upper = [size - 1 for size in extent[1:]] or shape.last_outputs(highest)
        kept = (sites >= sites.new_tensor(lower)) & (sites <= sites.new_tensor(upper))
    return core.prune(reached, kept.all(1))[0]
