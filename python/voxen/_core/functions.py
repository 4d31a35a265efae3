"""The operators, with gradients. Features are [rows, channels]."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from voxen import _engine
from voxen._core.maps import KernelMap, Manager, Map, PointMap
from voxen._core.runtime import autocast_dtype_of
from voxen._core.symbols import recordable

Gradients = tuple[Tensor | None, ...]


_record = vars(torch._C._FunctionBase)["apply"]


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


def first_order(backward: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """As once_differentiable, whose cost only a backward pass that builds a graph pays."""
    guarded = once_differentiable(backward)

    @functools.wraps(backward)
    def call(ctx: Any, grad: Tensor) -> Gradients:
        return guarded(ctx, grad) if torch.is_grad_enabled() else backward(ctx, grad)

    return call


def run(function: Any, *arguments: Any) -> Tensor:
    """Applies an autograd function, or only its `compute` if there is nothing to record."""
    if not torch.is_grad_enabled():
        return function.compute(*arguments)
    if torch._C._are_functorch_transforms_active():
        return function.apply(*arguments)
    # Function.apply spends as long on checks for those transforms as a kernel launch takes.
    return _record(function, *arguments)


def empty_like(matrix: Tensor) -> Tensor:
    return torch.empty_like(matrix, memory_format=torch.contiguous_format)


def check_floating(features: Tensor) -> None:
    if not features.is_floating_point():
        raise TypeError(f"features have dtype {features.dtype}; convert them with .float()")


def cast_for(features: Tensor, kernel: Tensor, channels: int) -> Tensor:
    """The features in the type that a layer computes in. The engine rounds the kernel itself."""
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
    if dtype is not None and features.is_floating_point():
        return features if features.dtype is dtype else features.to(dtype)
    if features.dtype is not kernel.dtype:
        raise TypeError(
            f"the input has dtype {features.dtype}, but the layer's kernel has {kernel.dtype}; "
            "convert one of them with .to(), or use torch.autocast"
        )
    return features


class _Convolution(torch.autograd.Function):
    @staticmethod
    def compute(
        features: Tensor, kernel: Tensor, bias: Tensor | None, pairs: KernelMap, groups: int
    ) -> Tensor:
        out = features.new_empty((pairs.out_rows, kernel.shape[-1]))
        _engine.conv_forward(pairs.context, pairs.handle, out, features, kernel, bias, groups)
        return out

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        kernel: Tensor,
        bias: Tensor | None,
        pairs: KernelMap,
        groups: int,
    ) -> Tensor:
        ctx.save_for_backward(features, kernel, bias)
        ctx.layer = pairs, groups
        return _Convolution.compute(features, kernel, bias, pairs, groups)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        features, kernel, bias = ctx.saved_tensors
        pairs, groups = ctx.layer
        wanted = ctx.needs_input_grad
        grad_in = grad_kernel = grad_bias = None
        if wanted[0]:
            grad_in = empty_like(features)
            _engine.conv_input_gradient(pairs.context, pairs.handle, grad_in, grad, kernel, groups)
        if wanted[1] or wanted[2]:
            grad_kernel = torch.empty_like(kernel)
            grad_bias = bias.new_empty(bias.shape) if wanted[2] else None
            _engine.conv_weight_gradient(
                pairs.context, pairs.handle, grad_kernel, grad_bias, features, grad, groups
            )
        return grad_in, grad_kernel, grad_bias, None, None


@recordable
def convolve(
    features: Tensor, kernel: Tensor, bias: Tensor | None, pairs: KernelMap, groups: int = 1
) -> Tensor:
    """`kernel` is [volume, in / groups, out], or without the first axis for one offset."""
    features = cast_for(features, kernel, kernel.shape[-2] * groups)
    return run(_Convolution, features, kernel, bias, pairs, groups)


@recordable
def convolve_out_major(
    features: Tensor, weight: Tensor, bias: Tensor | None, pairs: KernelMap
) -> Tensor:
    """`weight` is [out, offsets on any number of axes, in], and `bias` [out]."""
    features = cast_for(features, weight, weight.shape[-1])
    kernel = weight.flatten(1, -2).permute(1, 2, 0)
    return run(_Convolution, features, kernel, bias, pairs, 1)


@recordable
def multiply_rows(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`weight` has the shape [out, 1, ..., in], but its elements are read as [in, out]."""
    features = cast_for(features, weight, weight.shape[-1])
    return torch.nn.functional.linear(features, weight.reshape(weight.shape[-1], -1).t(), bias)


@recordable
def convolve_channelwise(
    features: Tensor, kernel: Tensor, bias: Tensor | None, pairs: KernelMap
) -> Tensor:
    """`kernel` is [volume, channels]."""
    return convolve(features, kernel.unsqueeze(1), bias, pairs, kernel.shape[-1])


def _keep_for_maximum(ctx: Any, features: Tensor, reduction: Reduction) -> None:
    ctx.save_for_backward(features if reduction >= Reduction.MAX else None)
    ctx.in_shape = features.shape


class _Pool(torch.autograd.Function):
    @staticmethod
    def compute(features: Tensor, pairs: KernelMap, reduction: Reduction, by_cell: bool) -> Tensor:
        out = features.new_empty((pairs.out_rows, features.shape[1]))
        _engine.pool(pairs.context, pairs.handle, out, features, reduction, by_cell)
        return out

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, pairs: KernelMap, reduction: Reduction, by_cell: bool
    ) -> Tensor:
        _keep_for_maximum(ctx, features, reduction)
        ctx.layer = pairs, reduction, by_cell
        return _Pool.compute(features, pairs, reduction, by_cell)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        pairs, *mode = ctx.layer
        grad_in = grad.new_empty(ctx.in_shape)
        _engine.pool_gradient(pairs.context, pairs.handle, grad_in, grad, *ctx.saved_tensors, *mode)
        return grad_in, None, None, None


@recordable
def pool(features: Tensor, pairs: KernelMap, reduction: Reduction, by_cell: bool) -> Tensor:
    check_floating(features)
    return run(_Pool, features, pairs, reduction, by_cell)


class _Quantize(torch.autograd.Function):
    @staticmethod
    def compute(points: Tensor, links: PointMap, reduction: Reduction) -> Tensor:
        out = points.new_empty((links.voxels, points.shape[1]))
        _engine.quantize(links.context, links.handle, out, points, reduction)
        return out

    @staticmethod
    def forward(ctx: Any, points: Tensor, links: PointMap, reduction: Reduction) -> Tensor:
        _keep_for_maximum(ctx, points, reduction)
        ctx.layer = links, reduction
        return _Quantize.compute(points, links, reduction)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        links, reduction = ctx.layer
        grad_in = grad.new_empty(ctx.in_shape)
        _engine.quantize_gradient(
            links.context, links.handle, grad_in, grad, *ctx.saved_tensors, reduction
        )
        return grad_in, None, None


def _take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """values[rows], with zeros for -1. For integer features, which the engine does not take."""
    return torch.cat([values, values.new_zeros((1, values.shape[1]))])[rows]


@recordable
def quantize(points: Tensor, links: PointMap, reduction: Reduction) -> Tensor:
    if reduction is Reduction.FIRST and not points.is_floating_point():
        starts, members = links.indices("starts"), links.indices("members")
        members = torch.cat([members, members.new_full((1,), -1)])
        return _take_rows(points, members[starts[:-1].where(starts.diff() > 0, -1)])
    check_floating(points)
    return run(_Quantize, points, links, reduction)


class _Slice(torch.autograd.Function):
    @staticmethod
    def compute(voxels: Tensor, links: PointMap) -> Tensor:
        out = voxels.new_empty((links.points, voxels.shape[1]))
        _engine.slice_rows(links.context, links.handle, out, voxels)
        return out

    @staticmethod
    def forward(ctx: Any, voxels: Tensor, links: PointMap) -> Tensor:
        ctx.links = links
        return _Slice.compute(voxels, links)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        links = ctx.links
        grad_in = grad.new_empty((links.voxels, grad.shape[1]))
        _engine.slice_gradient(links.context, links.handle, grad_in, grad)
        return grad_in, None


@recordable
def slice_rows(voxels: Tensor, links: PointMap) -> Tensor:
    """Each point gets its voxel's row."""
    if not voxels.is_floating_point():
        return _take_rows(voxels, links.indices("inverse"))
    return run(_Slice, voxels, links)


@recordable
def interpolate(voxels: Tensor, corners: PointMap) -> Tensor:
    check_floating(voxels)
    return run(_Slice, voxels, corners)


@recordable
def prune(features: Tensor, mask: Tensor, source: Map, manager: Manager) -> tuple[Tensor, Map]:
    if not isinstance(mask, Tensor) or mask.dtype not in (torch.bool, torch.uint8):
        raise TypeError("mask must be a torch.Tensor of bool; convert it with .bool()")
    if mask.numel() != source.rows:
        raise ValueError(f"mask has {mask.numel()} values, but the input has {source.rows} rows")
    target, links = manager.prune(source, mask.to(features.device, torch.bool))
    return slice_rows(features, links), target


class _Broadcast(torch.autograd.Function):
    @staticmethod
    def compute(points: Tensor, voxels: Tensor, links: PointMap, how: Combination) -> Tensor:
        added = voxels.shape[1] if how is Combination.CONCATENATE else 0
        out = points.new_empty((points.shape[0], points.shape[1] + added))
        _engine.broadcast(links.context, links.handle, out, points, voxels, how)
        return out

    @staticmethod
    def forward(
        ctx: Any, points: Tensor, voxels: Tensor, links: PointMap, how: Combination
    ) -> Tensor:
        ctx.save_for_backward(points, voxels)
        ctx.layer = links, how
        return _Broadcast.compute(points, voxels, links, how)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        links, how = ctx.layer
        operands = ctx.saved_tensors
        grads = [
            operand.new_empty(operand.shape) if wanted else None
            for operand, wanted in zip(operands, ctx.needs_input_grad, strict=False)
        ]
        _engine.broadcast_gradient(links.context, links.handle, *grads, grad, *operands, how)
        return *grads, None, None


class _Shift(torch.autograd.Function):
    """A broadcast sum or difference. It saves no operand, so they may be changed in place."""

    compute = staticmethod(_Broadcast.compute)

    @staticmethod
    def forward(
        ctx: Any, points: Tensor, voxels: Tensor, links: PointMap, how: Combination
    ) -> Tensor:
        ctx.layer = links, how
        return _Broadcast.compute(points, voxels, links, how)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        links, how = ctx.layer
        grad_voxels = None
        if ctx.needs_input_grad[1]:
            grad_voxels = _Quantize.compute(grad, links, Reduction.SUM)
            if how is Combination.SUBTRACT:
                grad_voxels.neg_()
        return grad, grad_voxels, None, None


@recordable
def broadcast(points: Tensor, voxels: Tensor, links: PointMap, how: Combination) -> Tensor:
    """Combines each point with its voxel's row, in the wider of their types."""
    if how is not Combination.CONCATENATE and points.shape[1] != voxels.shape[1]:
        raise ValueError(
            f"the operands have {points.shape[1]} and {voxels.shape[1]} channels; they must agree"
        )
    if points.dtype is not voxels.dtype:
        dtype = torch.promote_types(points.dtype, voxels.dtype)
        points, voxels = points.to(dtype), voxels.to(dtype)
    check_floating(points)
    return run(_Shift if how <= Combination.SUBTRACT else _Broadcast, points, voxels, links, how)


@recordable
def unite(
    first: Tensor, others: Sequence[Tensor], maps: Sequence[Map], manager: Manager, how: Combination
) -> tuple[Tensor, Map]:
    """Moves the first operand to the union of the maps, and applies each other one where it is."""
    if len(others) > 1 and how is Combination.ADD:  # One pass over the union, not one for each.
        for operand, source in zip([first, *others], maps, strict=True):
            if operand.shape != (source.rows, first.shape[1]):
                raise ValueError(
                    f"an operand has the shape {list(operand.shape)}, but its map has "
                    f"{source.rows} rows and the first {first.shape[1]} channels; they must agree"
                )
        united, rows = manager.merge(maps)
        return quantize(torch.cat([first, *others]), rows, Reduction.SUM), united
    united, links = manager.union(maps)
    result = slice_rows(first, links[0])
    for operand, link in zip(others, links[1:], strict=True):
        result = broadcast(result, operand, link, how)
    return result, united
