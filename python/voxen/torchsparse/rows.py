"""Layers that need no coordinates."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxen._core import norms
from voxen._core.runtime import eager
from voxen.torchsparse.tensor import SparseTensor, check_sparse

# Functions to which the order of the rows is nothing, so that they need not be sorted.
_ORDER_FREE = {
    *(torch.relu, torch.relu_, torch.sigmoid, torch.tanh),
    *(functional.relu, functional.leaky_relu, functional.silu, functional.gelu),
    *(kind.forward for kind in (nn.BatchNorm1d, nn.SyncBatchNorm, nn.LayerNorm, nn.Linear)),
    *(kind.forward for kind in (nn.ReLU, nn.LeakyReLU, nn.SiLU, nn.GELU, nn.Sigmoid, nn.Tanh)),
}


def fapply(input: SparseTensor, fn: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    """fn(input.feats, ...) at the input's sites."""
    check_sparse(input)
    is_free = input._order is not None and getattr(fn, "__func__", fn) in _ORDER_FREE
    order, features = input._as_held() if is_free else (None, input.feats)
    return input._with(fn(features, *args, **kwargs), order)


def relu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return fapply(input, functional.relu, inplace=inplace)


def silu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return fapply(input, functional.silu, inplace=inplace)


def leaky_relu(
    input: SparseTensor, negative_slope: float = 0.1, inplace: bool = True
) -> SparseTensor:
    return fapply(input, functional.leaky_relu, negative_slope, inplace=inplace)


class _Follower(nn.Module):
    """A module whose work the convolution before it may have done; see sequences.py."""

    def __call__(self, input: Any, *args: Any, **kwargs: Any) -> Any:
        if type(input) is not SparseTensor or not input._ahead:
            return super().__call__(input, *args, **kwargs)
        if input._ahead > 1:
            input._ahead -= 1
        else:
            del input._ahead
        return input


@eager
def _normalize(norm: nn.Module, input: SparseTensor) -> SparseTensor:
    check_sparse(input)
    order, features = input._in_any_order()
    if features.ndim != 2:
        return input._with(nn.BatchNorm1d.forward(norm, features), order)  # type: ignore[arg-type]
    return input._with(norms.batch_norm_forward(features, norm), order)


class SyncBatchNorm(nn.SyncBatchNorm):
    """What convert_sync_batchnorm() makes of a BatchNorm."""

    _synchronized = property(type)

    def forward(self, input: Any) -> Any:
        check_sparse(input)
        order, features = input._in_any_order()
        return input._with(norms.synchronized_norm(self, features), order)


class BatchNorm(_Follower, nn.BatchNorm1d):
    _synchronized = SyncBatchNorm

    def forward(self, input: Any) -> Any:
        return _normalize(self, input)


class ReLU(_Follower, nn.ReLU):
    def forward(self, input: Any) -> Any:
        check_sparse(input)
        order, features = input._as_held()
        return input._with(torch.relu_(features) if self.inplace else torch.relu(features), order)


class LeakyReLU(nn.LeakyReLU):
    def forward(self, input: Any) -> Any:
        return leaky_relu(input, self.negative_slope, self.inplace)


class SiLU(nn.SiLU):
    def forward(self, input: Any) -> Any:
        return silu(input, self.inplace)


class InstanceNorm(nn.InstanceNorm1d):
    """As in TorchSparse, PyTorch takes [N, C] for one item, and so normalises each row."""

    def forward(self, input: Any) -> Any:
        return fapply(input, super().forward)
