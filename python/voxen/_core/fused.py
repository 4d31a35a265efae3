"""A convolution, a batch norm, a residual sum and a ReLU as one autograd function."""

from typing import Any

import torch
from torch import Tensor

from voxen import _engine
from voxen._core.functions import Gradients, empty_like, first_order, run
from voxen._core.maps import KernelMap
from voxen._core.norms import SAVED_ROWS, PlainNorm, Settings

# The kernel map, the groups, whether there is a ReLU, and the norm's settings.
Layer = tuple[KernelMap, int, bool, Settings]


class _ConvNorm(torch.autograd.Function):
    @staticmethod
    def compute(
        features: Tensor,
        kernel: Tensor,
        weight: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        layer: Layer,
    ) -> Tensor:
        pairs, groups, relu, settings = layer
        context, norm = pairs.context, (weight, bias, residual, relu, *settings)
        out = features.new_empty((pairs.out_rows, kernel.shape[-1]))
        if settings[-1]:
            _engine.conv_forward(context, pairs.handle, out, features, kernel, None, groups)
            _engine.batch_norm(context, out, None, out, *norm)
        else:
            _engine.conv_batch_norm(context, pairs.handle, out, features, kernel, groups, *norm)
        return out

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        kernel: Tensor,
        weight: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        layer: Layer,
    ) -> Tensor:
        pairs, groups, relu, settings = ctx.layer = layer
        context, channels = pairs.context, kernel.shape[-1]
        sums = features.new_empty((pairs.out_rows, channels))
        out, saved = torch.empty_like(sums), weight.new_empty((SAVED_ROWS, channels))
        _engine.conv_forward(context, pairs.handle, sums, features, kernel, None, groups)
        _engine.batch_norm(context, out, saved, sums, weight, bias, residual, relu, *settings)
        ctx.save_for_backward(features, kernel, weight, sums, saved, out if relu else None)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        features, kernel, weight, sums, saved, out = ctx.saved_tensors
        pairs, groups, _, settings = ctx.layer
        context, wanted = pairs.context, ctx.needs_input_grad
        grad_sums, grad_in, grad_kernel = torch.empty_like(sums), None, None
        grad_residual = torch.empty_like(sums) if wanted[4] else None
        others = torch.empty_like(weight), torch.empty_like(weight), grad_residual
        _engine.batch_norm_gradient(
            context, grad_sums, *others, grad, sums, saved, out, settings[-1]
        )
        if wanted[0]:
            grad_in = empty_like(features)
            _engine.conv_input_gradient(context, pairs.handle, grad_in, grad_sums, kernel, groups)
        if wanted[1]:
            grad_kernel = torch.empty_like(kernel)
            _engine.conv_weight_gradient(
                context, pairs.handle, grad_kernel, None, features, grad_sums, groups
            )
        return grad_in, grad_kernel, *others, None


def conv_norm(
    features: Tensor,
    kernel: Tensor,
    pairs: KernelMap,
    groups: int,
    norm: PlainNorm,
    residual: Tensor | None,
    relu: bool,
) -> Tensor:
    """The features have been through cast_for(), and the residual has their type."""
    layer = pairs, groups, relu, norm.settings
    out = run(_ConvNorm, features, kernel, norm.weight, norm.bias, residual, layer)
    norm.count_batch()
    return out
