"""Functions that are built from several reductions. They compute in at least float32."""

import math
from typing import Any

import torch
from torch import Tensor

from voxen._core.runtime import eager
from voxen._core.symbols import deferred
from voxen.ops._reductions import reduce, sizes, spread
from voxen.torch_scatter.axes import by_index, checked_axis, stand_in
from voxen.torch_scatter.indexed import Pair, extreme, without_nans
from voxen.torch_scatter.outputs import check_out, size_along


def _widened(src: Tensor) -> Tensor:
    return src.to(torch.promote_types(src.dtype, torch.float32))


def _floating_axis(src: Tensor, index: Tensor, dim: int) -> int:
    dim = checked_axis(src, index, dim)
    if not src.is_floating_point():
        raise ValueError(f"src has dtype {src.dtype}; convert it with .float()")
    return dim


def _like_two(recording: Any, step: Any, src: Tensor, _: Tensor, dim: int, *rest: Any) -> Any:
    return tuple(stand_in(recording, recording.item(step, i), src, dim, rest[0]) for i in (0, 1))


@deferred(lambda r, step, src, *_: r.tensor(step, src.shape, src.dtype, src.device))
def _softmax(src: Tensor, index: Tensor, dim: int, size: int | None, eps: float | None) -> Tensor:
    """With `eps`, its logarithm."""
    axes, groups = by_index(index, src.shape, dim, size)
    rows = _widened(axes.fold(src))
    shifted = rows - spread(extreme(rows.detach(), groups, "max"), groups)
    powers = shifted.exp()
    sums = reduce(powers, groups, "sum")
    if eps is None:
        return axes.unfold(powers / spread(sums, groups)).to(src.dtype)
    return axes.unfold(shifted - spread((sums + eps).log(), groups)).to(src.dtype)


@eager
def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: Any = None) -> Tensor:
    dim = _floating_axis(src, index, dim)
    return _softmax(src, index, dim, size_along(dim, None, dim_size), None)


@eager
def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: Any = None
) -> Tensor:
    dim = _floating_axis(src, index, dim)
    return _softmax(src, index, dim, size_along(dim, None, dim_size), eps)


@deferred(_like_two)
def _sum_powers(src: Tensor, index: Tensor, dim: int, size: int | None) -> Pair:
    """The sums of exp(value - peak), and the peaks, which are -inf for empty groups."""
    axes, groups = by_index(index, src.shape, dim, size)
    rows = axes.fold(src)
    peaks = reduce(without_nans(rows.detach(), "max"), groups, "max")
    sums = reduce(without_nans(rows - spread(peaks, groups), "max").exp(), groups, "sum")
    return axes.unfold(sums), axes.unfold(peaks.masked_fill(sizes(groups) == 0, -math.inf))


@eager
def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: Any = None,
    eps: float = 1e-12,
) -> Tensor:
    """An empty group gets 0. The values of `out` join in, and stay where the result is infinite."""
    dim = _floating_axis(src, index, dim)
    sums, peaks = _sum_powers(_widened(src), index, dim, size_along(dim, out, dim_size))
    if out is None:
        return ((sums + eps).log() + peaks).to(src.dtype).nan_to_num(neginf=0.0)
    check_out(out, sums.to(src.dtype))
    shifted = (out - peaks).masked_fill(~peaks.isfinite(), 0)  # Keeps NaN out of the gradient.
    result = ((sums + shifted.exp() + eps).log() + peaks).to(src.dtype)
    return out.copy_(result.where(result.isfinite(), out))


@deferred(_like_two)
def _sum_deviations(src: Tensor, index: Tensor, dim: int, size: int | None) -> Pair:
    """The sums of the squared distances from the mean, and the sizes of the groups."""
    axes, groups = by_index(index, src.shape, dim, size)
    rows = axes.fold(src)
    deviations = rows - spread(reduce(rows, groups, "mean"), groups)
    sums = reduce(deviations * deviations, groups, "sum")
    return axes.unfold(sums), axes.unfold(sizes(groups).to(sums.dtype).expand_as(sums))


@eager
def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: Any = None,
    unbiased: bool = True,
) -> Tensor:
    """As in torch_scatter, `out` gains the sums of squares, and the result is a new tensor."""
    dim = checked_axis(src, index, dim)
    dtype = src.dtype if src.is_floating_point() else torch.float32
    sums, counts = _sum_deviations(_widened(src), index, dim, size_along(dim, out, dim_size))
    if out is not None:
        check_out(out, sums.to(dtype))
        sums = out.add_(sums)
    divisors = (counts - 1 if unbiased else counts).clamp(min=1) + 1e-6
    return (sums / divisors).sqrt().to(dtype)
