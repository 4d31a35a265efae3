"""Batch norm, alone or as a product's epilogue, and instance norm."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from voxen._core.maps import KernelMap, PointMap
from voxen._core.operator import CACHED_OPERATORS, Collective, Operator, apply, operator
from voxen._core.runtime import check_floating, constant, is_plain


def _check_channels(features: Tensor, channels: int) -> None:
    check_floating(features)
    if features.shape[1] != channels:
        raise ValueError(
            f"the input has {features.shape[1]} channels, but the norm's num_features is {channels}"
        )


def with_defaults(features: Tensor, scale: Any, shift: Any) -> tuple[Tensor, Tensor]:
    """Ones and zeros in place of None."""
    like = next(each for each in (scale, shift, features) if each is not None)
    channels = int(features.shape[1])
    return (
        constant(channels, 1, like) if scale is None else scale,
        constant(channels, 0, like) if shift is None else shift,
    )


def instance_norm(features: Tensor, weight: Any, bias: Any, items: PointMap, eps: float) -> Tensor:
    weight, bias = with_defaults(features, weight, bias)
    _check_channels(features, weight.shape[-1])
    op = operator("instance_norm", weight.shape[-1], epsilon=float(eps))
    return apply(op, (features, weight, bias), items, items.points)


def _norm_attributes(eps: float, momentum: float, training: bool) -> dict[str, Any]:
    return {"epsilon": eps, "momentum": momentum, "frozen": not training}


def normalize(
    features: Tensor,
    values: tuple[Any, ...],
    training: bool,
    momentum: float,
    eps: float,
    collective: Collective | None = None,
) -> Tensor:
    """`values` are the weight, the bias, the running mean and the running variance, or None."""
    weight, bias, mean, variance = values
    if weight is None or bias is None:
        weight, bias = with_defaults(features, weight, bias)
    if mean is None:
        variance, mean = with_defaults(features, None, None)
    _check_channels(features, len(weight))
    attributes = _norm_attributes(float(eps), float(momentum), bool(training))
    if collective is not None:
        attributes["synchronized"] = True
    op = operator("batch_norm", len(weight), **attributes)
    return apply(op, (features, weight, bias, mean, variance), collective=collective)


def _plain_values(module: Any) -> tuple[Tensor, ...] | None:
    """Those of normalize(), if the module is a BatchNorm1d that the engine can stand in for."""
    return running_values(module) if is_plain(module, nn.BatchNorm1d) else None


def running_values(module: Any) -> tuple[Tensor, ...] | None:
    """Those of normalize(), if the batch norm has all four and a momentum."""
    if module.momentum is None:
        return None
    parameters, buffers = module._parameters, module._buffers
    weight, bias, mean = parameters.get("weight"), parameters.get("bias"), buffers["running_mean"]
    if weight is None or bias is None or mean is None or not module.track_running_stats:
        return None
    return weight, bias, mean, buffers["running_var"]


def _suits(values: tuple[Tensor, ...], module: Any, dtype: torch.dtype, rows: Any) -> bool:
    """If not, PyTorch has its own way or its own error."""
    own, wide = values[0].dtype, torch.float64 if dtype is torch.float64 else torch.float32
    is_single = module.training and type(rows) is int and rows == 1
    return (own is dtype or own is wide) and not is_single


def _count_batch(module: Any) -> None:
    if module.training:
        module._buffers["num_batches_tracked"].add_(1)


def batch_norm(features: Tensor, module: Any) -> Tensor:
    """module(features), on the engine's kernels if it is an ordinary BatchNorm1d."""
    if not is_plain(module, nn.BatchNorm1d):
        return module(features)
    return batch_norm_forward(features, module)


def batch_norm_forward(features: Tensor, module: Any) -> Tensor:
    """BatchNorm1d.forward(module, features), which a subclass may call in its own."""
    values = running_values(module)
    if values is None or not _suits(values, module, features.dtype, features.shape[0]):
        return nn.BatchNorm1d.forward(module, features)
    out = normalize(features, values, module.training, module.momentum, module.eps)
    _count_batch(module)
    return out


@functools.lru_cache(CACHED_OPERATORS)
def _followed(product: Operator, settings: tuple[Any, ...], adds: bool, relu: bool) -> Operator:
    steps = [*product.steps, ("batch_norm", _norm_attributes(*settings))]
    steps += [("add", {})] * adds + [("relu", {})] * relu
    return Operator([*product.input_channels, *product.channels[-1:] * adds], *steps)


class Epilogue(NamedTuple):
    """relu(norm(x) + residual), for functions.multiply() to run in the same call."""

    norm: Any
    values: tuple[Tensor, ...]
    residual: Tensor | None
    relu: bool

    @staticmethod
    def of(norm: Any, residual: Tensor | None = None, relu: bool = False) -> Epilogue | None:
        """None unless the norm is an ordinary BatchNorm1d."""
        values = _plain_values(norm)
        return None if values is None else Epilogue(norm, values, residual, relu)

    def follow(
        self,
        product: Operator,
        features: Tensor,
        parameters: tuple[Tensor, ...],
        kernel_map: KernelMap | None,
        rows: int,
    ) -> Tensor:
        norm, values, residual, relu = self
        channels, dtype = product.channels[-1], features.dtype
        if (
            norm.num_features != channels
            or not _suits(values, norm, dtype, features.shape[0] if kernel_map is None else rows)
            or not (residual is None or (residual.dtype is dtype and residual.shape[1] == channels))
        ):
            out = apply(product, (features, *parameters), kernel_map, rows)
            out = batch_norm_forward(out, norm)
            if residual is not None:
                out += residual
            return out.relu() if relu else out
        settings = float(norm.eps), float(norm.momentum), norm.training
        op = _followed(product, settings, residual is not None, relu)
        inputs = (features,) if residual is None else (features, residual)
        out = apply(op, (*inputs, *parameters, *values), kernel_map, rows)
        _count_batch(norm)
        return out


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def _add_up(group: Any, _: int, sums: Tensor) -> None:
    dist.all_reduce(sums, group=group)


def synchronized_norm(norm: Any, input: Tensor) -> Tensor:
    """The forward() of a batch norm with a `process_group`. Any process may have no rows."""
    if not (norm.training and is_distributed() and dist.get_world_size(norm.process_group) > 1):
        return nn.modules.batchnorm._BatchNorm.forward(norm, input)
    momentum, running = norm.momentum or 0, (None, None)
    if norm.track_running_stats:
        _count_batch(norm)
        running = norm.running_mean, norm.running_var
        momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else momentum
    collective = functools.partial(_add_up, norm.process_group)
    rows = input if input.ndim == 2 else input.movedim(1, -1).flatten(0, -2)
    out = normalize(rows, (norm.weight, norm.bias, *running), True, momentum, norm.eps, collective)
    return out if input.ndim == 2 else out.view(input.movedim(1, -1).shape).movedim(-1, 1)


class SynchronizedForward(nn.Module):
    """Comes before a batch norm among the bases, and makes it use synchronized_norm()."""

    def forward(self, input: Tensor) -> Tensor:
        return synchronized_norm(self, input)


class SyncBatchNorm1d(SynchronizedForward, nn.BatchNorm1d):
    """A BatchNorm1d whose training statistics span a process group, on the CPU too.

    PyTorch's SyncBatchNorm runs only on GPUs, and DistributedDataParallel refuses it elsewhere.
    """

    process_group: Any = None
