"""Operators that treat each row by itself."""

from typing import Any

from torch import Tensor

from voxen._core.activations import Activation, activate
from voxen._core.norms import with_defaults
from voxen._core.operator import apply, operator
from voxen._core.runtime import check_floating, eager, widened
from voxen._core.symbols import THREAD


def count_channels(features: Tensor) -> int:
    if not isinstance(features, Tensor) or features.ndim != 2:
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(f"features must be a tensor of the shape [rows, channels], not {found}")
    check_floating(features)
    return int(features.shape[1])


def _normalize(op: str, features: Tensor, weight: Any, bias: Any, **attributes: Any) -> Tensor:
    channels = count_channels(features)
    if weight is None and bias is None:
        return apply(operator(op, channels, plain=True, **attributes), (widened(features),))
    parameters = with_defaults(features, weight, bias)
    return apply(operator(op, channels, **attributes), (widened(features), *parameters))


@eager
def layer_norm(
    features: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Gives each row the mean 0 and the variance 1, and then a weight and a bias per channel."""
    return _normalize("layer_norm", features, weight, bias, epsilon=float(eps))


@eager
def group_norm(
    features: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As layer_norm(), within each of `groups` equal runs of a row's channels."""
    return _normalize("group_norm", features, weight, bias, groups=int(groups), epsilon=float(eps))


@eager
def softmax(features: Tensor, log: bool = False) -> Tensor:
    """Turns each row into probabilities, or with `log` into their logarithms."""
    return apply(operator("softmax", count_channels(features), log=bool(log)), (widened(features),))


@eager
def gelu(features: Tensor, approximate: str = "none") -> Tensor:
    """`approximate` is "none" or "tanh"."""
    count_channels(features)
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}; use 'none' or 'tanh'")
    return activate(features, Activation.GELU if approximate == "none" else Activation.GELU_TANH)


def _drop(op: str, features: Tensor, p: float, training: bool, **attributes: Any) -> Tensor:
    channels, p = count_channels(features), float(p)
    if not 0 <= p <= 1:
        raise ValueError(f"p is {p}; a probability is from 0 to 1")
    is_exported = THREAD.recording is not None and THREAD.recording.exports
    if p == 0 or not (training or is_exported):  # A file may be trained on.
        return features
    dropping = operator(op, channels, probability=p, frozen=not training, **attributes)
    return apply(dropping, (features,))


@eager
def dropout(features: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zeroes each element with the probability `p`, and divides the others by 1 - p.

    The mask follows from PyTorch's generator for the CPU, and is the same on every device.
    """
    return _drop("dropout", features, p, training)


@eager
def drop_path(
    features: Tensor, p: float = 0.5, training: bool = True, scale_by_keep: bool = True
) -> Tensor:
    """As dropout(), for whole rows. Without `scale_by_keep`, those that stay are not divided."""
    return _drop("drop_path", features, p, training, unscaled=not scale_by_keep)
