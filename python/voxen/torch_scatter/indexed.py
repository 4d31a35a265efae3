"""The functions that take an index for each value. Those named coo work along its last axis."""

import math
from typing import Any

import torch
from torch import Tensor

from voxen._core.runtime import eager
from voxen._core.symbols import deferred
from voxen.ops._groups import Groups
from voxen.ops._reductions import extremes, reduce, sizes, spread
from voxen.torch_scatter.axes import (
    by_index,
    checked_axis,
    positions,
    resized,
    stand_in,
    stand_in_pair,
)
from voxen.torch_scatter.outputs import check_out, size_along

Pair = tuple[Tensor, Tensor]


def without_nans(rows: Tensor, how: str) -> Tensor:
    """torch_scatter's extremes pass over NaN, so it becomes the value that never wins."""
    if not rows.is_floating_point():
        return rows
    return rows.masked_fill(rows.isnan(), -math.inf if how == "max" else math.inf)


def unbeaten(best: Tensor, how: str) -> Tensor:
    """Where nothing beat the type's bound, from which torch_scatter starts. It gives 0 there."""
    bounds: Any = (torch.finfo if best.is_floating_point() else torch.iinfo)(best.dtype)
    return best <= bounds.min if how == "max" else best >= bounds.max


def extreme(rows: Tensor, groups: Groups, how: str) -> Tensor:
    best = reduce(without_nans(rows, how), groups, how)
    return best.masked_fill(unbeaten(best, how), 0)


def like_reduced(recording: Any, step: Any, src: Tensor, _: Tensor, *rest: Any) -> Any:
    return stand_in(recording, step, src, *rest[:2])


@deferred(like_reduced)
def _reduce(src: Tensor, index: Tensor, dim: int, size: int | None, how: str) -> Tensor:
    axes, groups = by_index(index, src.shape, dim, size)
    rows = axes.fold(src)
    if how in ("min", "max"):
        return axes.unfold(extreme(rows, groups, how))
    return axes.unfold(reduce(rows, groups, how))


@deferred(lambda r, step, src, _, dim, size: stand_in(r, step, src, dim, size, torch.int64))
def _divisors(src: Tensor, index: Tensor, dim: int, size: int | None) -> Tensor:
    axes, groups = by_index(index, src.shape, dim, size)
    return axes.unfold(sizes(groups).clamp_(min=1).expand(-1, math.prod(axes.channels)))


@deferred(lambda r, step, src, _, dim, size, *__: stand_in_pair(r, step, src, dim, size))
def _extremes(
    src: Tensor, index: Tensor, dim: int, size: int | None, how: str, is_final: bool
) -> Pair:
    axes, groups = by_index(index, src.shape, dim, size)
    best, winners = extremes(without_nans(axes.fold(src), how), groups, how)
    if is_final:
        missing = unbeaten(best, how)
        best, winners = best.masked_fill(missing, 0), winners.masked_fill_(missing, -1)
    return axes.unfold(best), axes.unfold(positions(winners, src.shape[dim]))


@eager
def _with_positions(
    src: Tensor, index: Tensor, dim: int | None, out: Tensor | None, dim_size: Any, how: str
) -> Pair:
    dim = checked_axis(src, index, dim)
    best, places = _extremes(src, index, dim, size_along(dim, out, dim_size), how, out is None)
    if out is None:
        return best, places
    check_out(out, best)
    wins = (best > out if how == "max" else best < out) & (places < src.shape[dim])
    return out.copy_(best.where(wins, out)), places.masked_fill(~wins, src.shape[dim])


@eager
def _scatter(
    src: Tensor, index: Tensor, axis: int | None, out: Tensor | None, dim_size: Any, how: str
) -> Tensor:
    """Without `axis` it is one of the coo functions."""
    dim = checked_axis(src, index, axis)
    size = size_along(dim, out, dim_size)
    if out is None and (how != "mean" or src.is_floating_point()):
        return _reduce(src, index, dim, size, how)
    if how in ("min", "max"):
        return _with_positions(src, index, dim, out, dim_size, how)[0]
    if out is not None and how != "mean":
        result = _reduce(src, index, dim, size, how)
        check_out(out, result)
        return out.mul_(result) if how == "mul" else out.add_(result)
    # The values of `out` join the sum, but not the count.
    wide = torch.promote_types(src.dtype, torch.float32) if src.is_floating_point() else torch.int64
    sums = _reduce(src.to(wide), index, dim, size, "sum")
    if out is not None:
        check_out(out, sums.to(src.dtype))
        sums = sums + out
    # torch_scatter rounds integers down, except in its coo functions on the CPU.
    rounding = "trunc" if axis is None and not src.is_cuda else "floor"
    divisors = _divisors(src, index, dim, size)
    means = sums.div(divisors, rounding_mode=None if src.is_floating_point() else rounding)
    return means.to(src.dtype) if out is None else out.copy_(means)


def reduction_named(name: str, *others: str) -> str:
    known = ("sum", "add", "mean", "min", "max", *others)
    if name not in known:
        raise ValueError(f"reduce is {name!r}; use one of {', '.join(known)}")
    return "sum" if name == "add" else name


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: Any = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces the values with equal indices along `dim`, and with them those that `out` has."""
    return _scatter(src, index, dim, out, dim_size, reduction_named(reduce, "mul"))


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: Any = None
) -> Tensor:
    return _scatter(src, index, dim, out, dim_size, "sum")


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: Any = None
) -> Tensor:
    return _scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: Any = None
) -> Tensor:
    return _scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: Any = None
) -> Pair:
    """Also gives the first position of each along `dim`, or src.size(dim) for none."""
    return _with_positions(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: Any = None
) -> Pair:
    """Also gives the first position of each along `dim`, or src.size(dim) for none."""
    return _with_positions(src, index, dim, out, dim_size, "max")


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: Any = None, reduce: str = "sum"
) -> Tensor:
    return _scatter(src, index, None, out, dim_size, reduction_named(reduce))


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: Any = None
) -> Tensor:
    return _scatter(src, index, None, out, dim_size, "sum")


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: Any = None
) -> Tensor:
    return _scatter(src, index, None, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: Any = None
) -> Pair:
    return _with_positions(src, index, None, out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: Any = None
) -> Pair:
    return _with_positions(src, index, None, out, dim_size, "max")


scatter_add, segment_add_coo = scatter_sum, segment_sum_coo


@deferred(lambda r, step, src, index, dim: stand_in(r, step, src, dim, index.shape[dim]))
def _gather(src: Tensor, index: Tensor, dim: int) -> Tensor:
    axes, groups = by_index(index, resized(src.shape, dim, index.shape[dim]), dim, src.shape[dim])
    return axes.unfold(spread(axes.fold(src), groups))


@eager
def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Gives each position of the index the values of its group."""
    result = _gather(src, index, checked_axis(src, index, None))
    if out is None:
        return result
    check_out(out, result)
    return out.copy_(result)
