"""The functions that give a strided or generative layer's sites. Programs call and replace them."""

from typing import Any

import torch
from torch import Tensor

from voxen._core.symbols import THREAD, deferred
from voxen.spconv.sites import Layout
from voxen.torchsparse import dialect, edges
from voxen.torchsparse.axes import ONES, ZEROS, Axes, per_axis
from voxen.torchsparse.config import settings
from voxen.torchsparse.shapes import Rule, Shape
from voxen.torchsparse.sites import Level, Sites

# The namespace of nn.functional, which sets it. That module imports this one.
functional_names: dict[str, Any] = {}


def _like_coords(recording: Any, step: Any, coords: Tensor, *_: Any) -> Any:
    return recording.tensor(step, (None, 4), torch.int32, coords.device)


@deferred(_like_coords)
def _new_sites(coords: Tensor, unit: Axes, shape: Shape, spatial_range: Any) -> Tensor:
    level = Sites.of(coords).level(unit)
    core, extent = level.core, () if spatial_range is None else tuple(spatial_range)[:4]
    reach = edges.bounded_reach(Layout(core, level.map, ()), shape, extent)
    if reach is None:
        made = edges.cut_sites(core, level.map, shape, extent)
    else:
        made = core.relate(level.map, None, reach)[1]
    return Sites(None, Level(core, made, shape.unit_after(unit), True)).coords


def _shape(stride: Any, size: Any, padding: Any, generative: bool, mode: str) -> Shape:
    stride, size = per_axis(stride, "stride", 1), per_axis(size, "kernel_size", 1)
    size = ONES if stride == ONES and not generative else size
    rule = settings({"kmap_mode": "hashmap", "downsample_mode": mode})
    return Shape(size, stride, per_axis(padding, "padding", 0), generative, *rule)


def _downsample_1_4(
    coords: Tensor, stride: Any = 2, kernel_size: Any = 2, tensor_stride: Any = 1
) -> Tensor:
    shape = _shape(stride, kernel_size, ZEROS, False, "spconv")
    return _new_sites(coords, per_axis(tensor_stride, "tensor_stride", 1), shape, None)


def _downsample_2_1(
    _coords: Tensor,
    stride: Any = 2,
    kernel_size: Any = 2,
    padding: Any = 0,
    spatial_range: Any = None,
    downsample_mode: str = "spconv",
) -> Tensor:
    shape = _shape(stride, kernel_size, padding, False, downsample_mode)
    return _new_sites(_coords, ONES, shape, spatial_range)


def spdownsample(*args: Any, **kwargs: Any) -> Tensor:
    """The sorted sites. After coords, stride=2 and kernel_size=2, the arguments are:

    2.1  padding=0, spatial_range=None (the result's), downsample_mode="spconv"
    1.4  tensor_stride=1
    """
    return (_downsample_1_4 if dialect.is_legacy else _downsample_2_1)(*args, **kwargs)


def spupsample_generative(
    _coords: Tensor,
    stride: Any = 2,
    kernel_size: Any = 2,
    padding: Any = 0,
    spatial_range: Any = None,
) -> Tensor:
    """The sorted sites coords * stride + offset, moved into the result's `spatial_range`."""
    if dialect.is_legacy:
        raise ValueError(f"only 2.1 has generative layers; {dialect.hint()}")
    shape = _shape(stride, kernel_size, padding, True, "spconv")
    return _new_sites(_coords, ONES, shape, spatial_range)


def _is_replaced(own: Any) -> bool:
    return functional_names[own.__name__] is not own


def sites_by_replacement(sites: Sites, unit: Axes, shape: Shape, spatial_range: Any) -> Any:
    """What a program's own function gives where TorchSparse's layer would call it, or None."""
    own: Any = spupsample_generative if shape.generative else spdownsample
    if shape.rule is Rule.ON_THE_FLY and not shape.generative:
        return None
    recording = THREAD.recording
    if not (_is_replaced(own) if recording is None else recording.read(_is_replaced, own)):
        return None
    if recording is not None:
        raise recording.refusal(f"the program has replaced TorchSparse's {own.__name__}")
    function, coords = functional_names[own.__name__], sites.coords
    if dialect.is_legacy:
        return function(coords, shape.stride, shape.size, unit)
    window = coords.new_tensor([shape.stride, shape.size, shape.padding], dtype=torch.int32)
    extent = spatial_range and edges.output_extent(shape, tuple(spatial_range))
    if shape.generative:
        return function(coords, *window, extent)
    mode = "minkowski" if shape.rule is Rule.MINKOWSKI else "spconv"
    return function(coords, *window, extent, downsample_mode=mode)
