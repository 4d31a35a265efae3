"""From tensors and maps to the engine's operators. Features are [rows, channels]."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxen._core.maps import KernelMap, Manager, Map, PointMap
from voxen._core.norms import Epilogue
from voxen._core.operator import CACHED_OPERATORS, Operator, apply, operator
from voxen._core.runtime import autocast_dtype_of, check_floating, is_autocasting
from voxen._core.symbols import THREAD, needs_gradient


class Reduction(enum.IntEnum):
    MEAN = 0
    SUM = 1
    FIRST = 2
    MAX = 3
    MAX_TIES = 4


class Combination(enum.IntEnum):
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    CONCATENATE = 4


def cast_for(features: Tensor, kernel: Tensor, channels: int, half_wins: bool = False) -> Tensor:
    """The features in the type that a layer computes in. The engine rounds the kernel itself.

    With `half_wins`, float16 is that type if only one of the two has it.
    """
    if features.shape[1] != channels:
        raise ValueError(
            f"the input has {features.shape[1]} channels, but the layer's in_channels is {channels}"
        )
    if features.device != kernel.device:
        raise ValueError(
            f"the input is on {features.device}, but the layer's kernel is on {kernel.device}; "
            "move the model with .to(), or pass device= to the tensor"
        )
    dtype = autocast_dtype_of(features)
    if dtype is None and half_wins and torch.float16 in (features.dtype, kernel.dtype):
        dtype = torch.float16
    if dtype is not None and features.is_floating_point():
        return features if features.dtype is dtype else features.to(dtype)
    if features.dtype is not kernel.dtype:
        raise TypeError(
            f"the input has dtype {features.dtype}, but the layer's kernel has {kernel.dtype}; "
            "convert one of them with .to(), or use torch.autocast"
        )
    return features


@functools.lru_cache(CACHED_OPERATORS)
def _product(op: str, shape: Sequence[int], groups: int, has_bias: bool) -> Operator:
    """The operator for weights of this shape. "out_major" and "pointwise" are spconv's conv."""
    if op == "channelwise":
        return operator(op, shape[1], size=shape[0], bias=has_bias)
    if op == "linear":
        return operator(op, shape[1], out_channels=shape[0], bias=has_bias)
    if op == "conv":
        volume, channels, out = math.prod(shape[:-2]), shape[-2] * groups, shape[-1]
    else:
        volume, channels, out = math.prod(shape[1:-1]), shape[-1], shape[0]
    options = {"groups": groups} if groups > 1 else {"out_major": True} if op == "out_major" else {}
    return operator("conv", channels, size=volume, out_channels=out, bias=has_bias, **options)


def multiply(
    op: str,
    features: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    kernel_map: KernelMap | None,
    groups: int = 1,
    epilogue: Epilogue | None = None,
    half_wins: bool = False,
) -> Tensor:
    """A product along the kernel map, or row by row without one. `op` names the weights' layout:

    conv         [volume, in / groups, out], or without the first axis for one offset
    out_major    [out, offsets on any number of axes, in]
    pointwise    [out, 1, ..., in], whose elements are read as [in, out]
    channelwise  [volume, channels]
    linear       [out, in]
    """
    product = _product(op, weights.shape, groups, bias is not None)
    channels = product.input_channels[0]
    if features.dtype is not weights.dtype or type(features) is not Tensor or is_autocasting():
        features = cast_for(features, weights, channels, half_wins)
    parameters = (weights,) if bias is None else (weights, bias)
    rows = -1 if kernel_map is None else kernel_map.out_rows
    try:
        if epilogue is None:
            return apply(product, (features, *parameters), kernel_map, rows)
        return epilogue.follow(product, features, parameters, kernel_map, rows)
    except ValueError as error:
        failure = error
    # The engine makes the same checks, in its own terms.
    cast_for(features, weights, channels, half_wins)
    raise failure


def _width(features: Tensor) -> int:
    check_floating(features)
    return int(features.shape[1])


def _move(op: str, features: Tensor, maps: Any, rows: int, **attributes: Any) -> Tensor:
    if _width(features) == 0:  # A node needs a channel.
        return features.sum(0).expand(rows, 0)
    return apply(operator(op, _width(features), **attributes), (features,), maps, rows)


def pool(features: Tensor, kernel_map: KernelMap, reduction: Reduction, by_cell: bool) -> Tensor:
    rows = kernel_map.out_rows
    return _move("pool", features, kernel_map, rows, reduction=reduction, by_cell=by_cell)


def _take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """values[rows], with zeros for -1. For integer features, which the engine does not take."""
    return torch.cat([values, values.new_zeros((1, values.shape[1]))])[rows]


def quantize(points: Tensor, point_map: PointMap, reduction: Reduction) -> Tensor:
    if reduction is Reduction.FIRST and not points.is_floating_point():
        starts, members = point_map.indices("starts"), point_map.indices("members")
        members = torch.cat([members, members.new_full((1,), -1)])
        return _take_rows(points, members[starts[:-1].where(starts.diff() > 0, -1)])
    return _move("quantize", points, point_map, point_map.voxels, reduction=reduction)


def slice_rows(voxels: Tensor, point_map: PointMap) -> Tensor:
    """Each point gets its voxel's row."""
    if not voxels.is_floating_point():
        return _take_rows(voxels, point_map.indices("inverse"))
    return interpolate(voxels, point_map)


def interpolate(voxels: Tensor, corners: PointMap) -> Tensor:
    return _move("slice", voxels, corners, corners.points, onto=0)


def interpolate_at(
    voxels: Tensor, corners: PointMap, points: Tensor, stride: Sequence[int]
) -> Tensor:
    """As interpolate(), with a gradient for the points [Q, 1 + D] that `corners` was made from."""
    out = interpolate(voxels, corners)
    if not needs_gradient(points):
        return out
    wide = torch.promote_types(points.dtype, torch.promote_types(voxels.dtype, torch.float32))
    cells = points[:, 1:].to(wide) / points.new_tensor(stride, dtype=wide)
    weights = cells.new_ones((len(cells), 1))
    for fraction in (cells - cells.detach().floor()).split(1, dim=1)[::-1]:
        weights = torch.cat([weights * (1 - fraction), weights * fraction], dim=1)
    rows = _take_rows(voxels, corners.read("inverse").long())
    # This term is zero, and has the derivatives that the engine's constant weights lack.
    return out + ((weights - weights.detach())[..., None] * rows).sum(1).to(out.dtype)


def prune(features: Tensor, mask: Tensor, source: Map, manager: Manager) -> tuple[Tensor, Map]:
    if not isinstance(mask, Tensor) or mask.dtype not in (torch.bool, torch.uint8):
        raise TypeError("mask must be a torch.Tensor of bool; convert it with .bool()")
    if THREAD.recording is not None:  # In a graph, finding the rows and moving them are one node.
        return THREAD.recording.prune(features, mask, source, manager)
    if mask.numel() != source.rows:
        raise ValueError(f"mask has {mask.numel()} values, but the input has {source.rows} rows")
    target, point_map = manager.prune(source, mask.to(features.device, torch.bool))
    return slice_rows(features, point_map), target


def promoted(*operands: Tensor) -> tuple[Tensor, ...]:
    """In the widest of their types."""
    dtype = functools.reduce(torch.promote_types, {each.dtype for each in operands})
    return tuple(each if each.dtype is dtype else each.to(dtype) for each in operands)


def _combine(op: str, first: Tensor, second: Tensor, maps: Any, how: Combination) -> Tensor:
    operands = promoted(first, second)
    widths = [_width(each) for each in operands]
    if how is not Combination.CONCATENATE and widths[0] != widths[1]:
        raise ValueError(f"the operands have {widths[0]} and {widths[1]} channels; they must agree")
    if widths == [0, 0]:
        return (operands[0].sum(0) + operands[1].sum(0)).expand(maps.points, 0)
    return apply(operator(op, *widths, combination=how), operands, maps, maps.points)


def broadcast(points: Tensor, voxels: Tensor, point_map: PointMap, how: Combination) -> Tensor:
    """Combines each point with its voxel's row."""
    return _combine("broadcast", points, voxels, point_map, how)


def unite(
    first: Tensor, others: Sequence[Tensor], maps: Sequence[Map], manager: Manager, how: Combination
) -> tuple[Tensor, Map]:
    """Moves the first operand to the union of the maps, and applies each other one where it is."""
    if len(others) == 1 or (others and THREAD.recording is not None):
        united = maps[0]
        for other, source in zip(others, maps[1:], strict=True):
            united, point_maps = manager.union(united, source)
            first = _combine("union", first, other, point_maps, how)
        return first, united
    assert how is Combination.ADD
    for operand, source in zip([first, *others], maps, strict=True):
        if operand.shape != (source.rows, first.shape[1]):
            raise ValueError(
                f"an operand has the shape {list(operand.shape)}, but its map has "
                f"{source.rows} rows and the first {first.shape[1]} channels; they must agree"
            )
    united, rows = manager.merge(maps)  # One pass over the union, not one for each.
    return quantize(torch.cat([first, *others]), rows, Reduction.SUM), united
