"""Reducing the rows of groups, and handing a group's row to its members.

The engine takes floating types. PyTorch takes integers, whose results depend on no order.
"""

import functools

import torch
from torch import Tensor

from voxen import _engine
from voxen._core.functions import Reduction, quantize, slice_rows
from voxen._core.operator import CACHED_OPERATORS, Operator, apply, operator
from voxen.ops._groups import Groups

_IN_ENGINE = {"sum": Reduction.SUM, "mean": Reduction.MEAN, "max": Reduction.MAX}
_IN_PYTORCH = {"sum": "sum", "mul": "prod", "min": "amin", "max": "amax"}


@functools.lru_cache(CACHED_OPERATORS)
def _reducer(how: str, channels: int) -> Operator:
    """That of quantize(), found sooner: on a GPU, the host's time decides a call's."""
    return operator("quantize", channels, reduction=_IN_ENGINE[how])


def _has_gradient(rows: Tensor) -> bool:
    return rows.requires_grad and torch.is_grad_enabled()


def sizes(groups: Groups) -> Tensor:
    """int64 [count, 1]."""
    ones = torch.ones((groups.rows, 1), dtype=torch.int64, device=groups.device)
    return _reduce_integers(ones, groups, "sum")


def _reduce_integers(rows: Tensor, groups: Groups, how: str) -> Tensor:
    if rows.is_complex():
        raise TypeError(f"the values have dtype {rows.dtype}; reduce torch.view_as_real() of them")
    if how == "mean":
        divisors = sizes(groups).clamp_(min=1)
        sums = _reduce_integers(rows.long(), groups, "sum")
        return sums.div_(divisors, rounding_mode="trunc").to(rows.dtype)
    # An extra first group takes the rows that have none.
    places = (groups.owners().long() + 1)[:, None].expand_as(rows)
    result = rows.new_full((groups.count + 1, rows.shape[1]), int(how == "mul"))
    if how == "sum":
        return result.scatter_add_(0, places, rows)[1:]
    return result.scatter_reduce_(0, places, rows, _IN_PYTORCH[how], include_self=False)[1:]


def _multiply(rows: Tensor, groups: Groups) -> Tensor:
    """The engine has no product, but its order makes PyTorch's repeatable."""
    if rows.numel() == 0:
        return rows.sum(0).expand(groups.count, -1) + 1
    lists = groups.point_map(False)
    ordered = rows.index_select(0, lists.indices("members"))
    return torch.segment_reduce(ordered, "prod", offsets=lists.indices("starts"), unsafe=True)


def reduce(rows: Tensor, groups: Groups, how: str) -> Tensor:
    """By "sum", "mean", "min", "max" or "mul". An empty group gets 0, or as a product 1.

    A mean of integers is rounded towards zero. An extreme's gradient goes to its first row.
    """
    if not rows.is_floating_point():
        return _reduce_integers(rows, groups, how)
    if how == "mul":
        return _multiply(rows, groups)
    if how == "min":
        return 0 - reduce(-rows, groups, "max")  # A plain minus would give empty groups -0.
    lists, channels = groups.point_map(_has_gradient(rows)), rows.shape[1]
    if channels == 0:
        return quantize(rows, lists, _IN_ENGINE[how])
    return apply(_reducer(how, channels), (rows,), lists, groups.count)


def extremes(rows: Tensor, groups: Groups, how: str) -> tuple[Tensor, Tensor]:
    """reduce() by "min" or "max", and as int64 the first row that has each result, or -1."""
    if not rows.is_floating_point():
        best = reduce(rows, groups, how)
        numbers = torch.arange(groups.rows, device=rows.device)[:, None]
        distances = (groups.rows - numbers) * (rows == spread(best, groups))
        farthest = reduce(distances, groups, "max")
        return best, (groups.rows - farthest).masked_fill_(farthest == 0, -1)
    if how == "min":
        best, winners = extremes(-rows, groups, "max")
        return 0 - best, winners
    lists = groups.point_map(_has_gradient(rows))
    best = rows.new_empty((groups.count, rows.shape[1]))
    winners = torch.empty_like(best, dtype=torch.int32)
    _engine.quantize_winners(lists.context, lists.handle, best, winners, rows.detach())
    return reduce(rows, groups, how) if _has_gradient(rows) else best, winners.long()


def spread(results: Tensor, groups: Groups) -> Tensor:
    """Each row gets its group's, or zeros if it has none."""
    return slice_rows(results, groups.point_map(True))
