"""The functions named csr, which take the offsets at which segments start."""

import torch
from torch import Tensor

from voxen._core.runtime import eager
from voxen._core.symbols import deferred
from voxen.ops._groups import Groups
from voxen.ops._memory import remembered
from voxen.ops._reductions import extremes, reduce, spread
from voxen.torch_scatter.axes import (
    by_offsets,
    checked_axis,
    positions,
    resized,
    stand_in,
    stand_in_pair,
)
from voxen.torch_scatter.indexed import Pair, reduction_named
from voxen.torch_scatter.outputs import check_out, size_along


@deferred(lambda r, step, src, indptr, _: stand_in(r, step, src, indptr.ndim - 1, None))
def _reduce(src: Tensor, indptr: Tensor, how: str) -> Tensor:
    if src.ndim == 2 and indptr.ndim == 1:  # Most calls are such.
        return reduce(src, remembered(Groups.by_offsets, indptr, src.shape[0]), how)
    axes, groups = by_offsets(indptr, src.shape)
    return axes.unfold(reduce(axes.fold(src), groups, how))


@deferred(lambda r, step, src, indptr, _: stand_in_pair(r, step, src, indptr.ndim - 1, None))
def _extremes(src: Tensor, indptr: Tensor, how: str) -> Pair:
    axes, groups = by_offsets(indptr, src.shape)
    best, winners = extremes(axes.fold(src), groups, how)
    return axes.unfold(best), axes.unfold(positions(winners, src.shape[axes.dim]))


def _deliver(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    check_out(out, result)
    return out.copy_(result)


@eager
def _segment(src: Tensor, indptr: Tensor, out: Tensor | None, how: str) -> Tensor:
    checked_axis(src, indptr, None, "indptr")
    return _deliver(_reduce(src, indptr, how), out)


@eager
def _with_positions(src: Tensor, indptr: Tensor, out: Tensor | None, how: str) -> Pair:
    checked_axis(src, indptr, None, "indptr")
    best, places = _extremes(src, indptr, how)
    return _deliver(best, out), places


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces the values from each offset up to the next. It overwrites `out`."""
    return _segment(src, indptr, out, reduction_named(reduce))


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return _segment(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return _segment(src, indptr, out, "mean")


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Pair:
    return _with_positions(src, indptr, out, "min")


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Pair:
    return _with_positions(src, indptr, out, "max")


segment_add_csr = segment_sum_csr


@deferred(lambda r, step, src, _, dim, size: stand_in(r, step, src, dim, size))
def _gather(src: Tensor, indptr: Tensor, dim: int, size: int | None) -> Tensor:
    if src.shape[dim] != max(indptr.shape[dim] - 1, 0):
        raise ValueError(
            f"indptr has {indptr.shape[dim]} offsets, but src has {src.shape[dim]} segments; it "
            "needs one more than that"
        )
    if size is None:
        size = int(indptr[..., -1].max()) if indptr.numel() > 0 else 0
    axes, groups = by_offsets(indptr, resized(src.shape, dim, size))
    return axes.unfold(spread(axes.fold(src), groups))


@eager
def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each segment's values. Positions outside all segments get 0, or stay as in `out`."""
    dim = checked_axis(src, indptr, None, "indptr")
    size = size_along(dim, out, None)
    result = _gather(src, indptr, dim, size)
    if out is None:
        return result
    check_out(out, result)
    is_covered = _gather(torch.ones_like(src, dtype=torch.bool), indptr, dim, size)
    return out.copy_(result.where(is_covered, out))
