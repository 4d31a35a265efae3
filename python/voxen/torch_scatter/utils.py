"""How an index lines up with the values."""

from torch import Tensor


def aligned(index: Tensor, ndim: int, dim: int) -> Tensor:
    """With `ndim` axes. A lone axis goes to `dim`, and several go to the front."""
    before = dim if index.ndim == 1 else 0
    return index[(None,) * before + (...,) + (None,) * (ndim - before - index.ndim)]


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """The index `src`, expanded to the shape of `other`."""
    return aligned(src, other.ndim, dim + other.ndim if dim < 0 else dim).expand(other.shape)
