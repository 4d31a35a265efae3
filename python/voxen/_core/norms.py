"""Instance norm, batch norm, and batch norm across processes."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from voxen import _engine
from voxen._core.functions import Gradients, check_floating, empty_like, first_order, run
from voxen._core.maps import PointMap
from voxen._core.runtime import context_for, is_plain, wide_dtype
from voxen._core.symbols import recordable

SAVED_ROWS = 4  # VOXEN_BATCH_NORM_SAVED_ROWS


class _InstanceNorm(torch.autograd.Function):
    @staticmethod
    def compute(
        features: Tensor, weight: Tensor | None, bias: Tensor | None, items: PointMap, eps: float
    ) -> Tensor:
        out = features.new_empty(features.shape)
        _engine.instance_norm(items.context, items.handle, out, features, weight, bias, eps)
        return out

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        items: PointMap,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(features, weight, bias)
        ctx.layer = items, eps
        return _InstanceNorm.compute(features, weight, bias, items, eps)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        items, eps = ctx.layer
        features, weight, _ = saved = ctx.saved_tensors
        grads = [None if each is None else each.new_empty(each.shape) for each in saved]
        _engine.instance_norm_gradient(
            items.context, items.handle, *grads, grad, features, weight, eps
        )
        return *grads, None, None


@recordable
def instance_norm(
    features: Tensor, weight: Tensor | None, bias: Tensor | None, items: PointMap, eps: float
) -> Tensor:
    check_floating(features)
    if weight is not None:
        _check_channels(features, weight.shape[-1])
    return run(_InstanceNorm, features, weight, bias, items, eps)


def _check_channels(features: Tensor, channels: int) -> None:
    if features.shape[1] != channels:
        raise ValueError(
            f"the input has {features.shape[1]} channels, but the norm's num_features is {channels}"
        )


# The running mean and variance, epsilon, the momentum, and whether to use the batch's statistics.
Settings = tuple[Tensor, Tensor, float, float, bool]


def _normalize(
    features: Tensor, saved: Tensor | None, weight: Tensor, bias: Tensor, settings: Settings
) -> Tensor:
    out, context = empty_like(features), context_for(features.device)
    _engine.batch_norm(context, out, saved, features, weight, bias, None, False, *settings)
    return out


def _differentiate(
    grad: Tensor, features: Tensor, saved: Tensor, batch_statistics: bool
) -> tuple[Tensor, Tensor, Tensor]:
    channels = features.shape[1]
    grads = empty_like(features), saved.new_empty(channels), saved.new_empty(channels)
    context = context_for(features.device)
    _engine.batch_norm_gradient(
        context, *grads, None, grad, features, saved, None, batch_statistics
    )
    return grads


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def compute(features: Tensor, weight: Tensor, bias: Tensor, settings: Settings) -> Tensor:
        return _normalize(features, None, weight, bias, settings)

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, settings: Settings
    ) -> Tensor:
        saved = weight.new_empty((SAVED_ROWS, features.shape[1]))
        ctx.save_for_backward(features, saved)
        ctx.batch_statistics = settings[-1]
        return _normalize(features, saved, weight, bias, settings)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        features, saved = ctx.saved_tensors
        return *_differentiate(grad, features, saved, ctx.batch_statistics), None


class PlainNorm(NamedTuple):
    """The parts of a BatchNorm1d that the engine can stand in for."""

    weight: Tensor
    bias: Tensor
    settings: Settings
    batches_tracked: Tensor

    def count_batch(self) -> None:
        if self.settings[-1]:
            self.batches_tracked.add_(1)


def plain_norm(module: Any, rows: int, like: Tensor) -> PlainNorm | None:
    """None unless the module is ordinary, and suits so many rows of the type of `like`."""
    if not is_plain(module, nn.BatchNorm1d):
        return None
    parameters, buffers, training = module._parameters, module._buffers, module.training
    weight, bias, mean = parameters.get("weight"), parameters.get("bias"), buffers["running_mean"]
    if (
        weight is None
        or bias is None
        or mean is None
        or module.momentum is None
        or not module.track_running_stats
        or weight.dtype is not wide_dtype(like)
        or (training and rows == 1)
    ):
        return None
    settings = mean, buffers["running_var"], module.eps, module.momentum, training
    return PlainNorm(weight, bias, settings, buffers["num_batches_tracked"])


@recordable
def batch_norm(features: Tensor, module: Any) -> Tensor:
    """module(features), on the engine's kernels if it is an ordinary BatchNorm1d."""
    norm = plain_norm(module, features.shape[0], features)
    if norm is None:
        return module(features)
    check_floating(features)
    _check_channels(features, module.num_features)
    out = run(_BatchNorm, features, norm.weight, norm.bias, norm.settings)
    norm.count_batch()
    return out


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def spans_processes(norm: Any) -> bool:
    """Whether a synchronised norm now takes its statistics together with other processes."""
    return norm.training and is_distributed() and dist.get_world_size(norm.process_group) > 1


def _joint_statistics(features: Tensor, group: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The row count, the mean and the sum of squared deviations over all ranks, in float64."""
    rows, channels = features.shape
    own = features.new_zeros((3, channels), dtype=wide_dtype(features))
    unused, mean, variance = own
    context = context_for(features.device)
    _engine.batch_norm(
        context, None, None, features, unused, unused, None, False, mean, variance, 1, 1, True
    )
    own = own.double()
    own[0] = rows
    own[2] *= max(rows - 1, 0)
    parts = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, own, group)
    counts, means, squares = torch.stack(parts, dim=1)
    count = counts.sum(0)
    mean = (counts * means).sum(0) / count.clamp(min=1)
    return count, mean, (squares + counts * (means - mean) ** 2).sum(0)


class _JointNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        statistics: tuple[Tensor, Tensor, Tensor],
        module: Any,
    ) -> Tensor:
        count, mean, variance = (each.to(weight.dtype) for each in statistics)
        saved = weight.new_empty((SAVED_ROWS, features.shape[1]))
        inv_std = (variance + module.eps).rsqrt()
        ctx.save_for_backward(features, saved, weight * inv_std / count.clamp(min=1), mean, inv_std)
        ctx.group = module.process_group
        return _normalize(features, saved, weight, bias, (mean, variance, module.eps, 0.0, False))

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        features, saved, share, mean, inv_std = ctx.saved_tensors
        scaled, grad_weight, grad_bias = _differentiate(grad, features, saved, False)
        sums = torch.stack([grad_weight * inv_std, grad_bias])
        dist.all_reduce(sums, group=ctx.group)
        slope, shift = sums * share
        through_statistics = torch.addcmul(shift, features - mean, slope)
        return scaled.sub_(through_statistics), grad_weight, grad_bias, None, None


class SyncBatchNorm1d(nn.BatchNorm1d):
    """A BatchNorm1d whose training statistics span a process group, on the CPU too.

    PyTorch's SyncBatchNorm runs only on GPUs, and DistributedDataParallel refuses it elsewhere.
    """

    process_group: Any = None

    def forward(self, input: Tensor) -> Tensor:
        if not spans_processes(self):
            return super().forward(input)
        check_floating(input)
        _check_channels(input, self.num_features)
        count, mean, squares = _joint_statistics(input.detach(), self.process_group)
        if self.track_running_stats:
            self._track(count, mean, squares)
        ones = input.new_ones(self.num_features, dtype=wide_dtype(input))
        weight = ones if self.weight is None else self.weight.to(ones.dtype)
        bias = ones * 0 if self.bias is None else self.bias.to(ones.dtype)
        statistics = count, mean, squares / count.clamp(min=1)
        return _JointNorm.apply(input, weight, bias, statistics, self)

    def _track(self: Any, count: Tensor, mean: Tensor, squares: Tensor) -> None:
        self.num_batches_tracked.add_(1)
        momentum = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        variance = squares / (count - 1).clamp(min=1)
        self.running_mean += (mean - self.running_mean) * (count > 0) * momentum
        self.running_var += (variance - self.running_var) * (count > 1) * momentum
