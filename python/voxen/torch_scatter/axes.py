"""From tensors of any shape to rows in groups, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxen.ops._groups import Groups, check_index
from voxen.ops._memory import remembered
from voxen.torch_scatter.utils import aligned


class Axes(NamedTuple):
    """Each place on the axes along which the index varies is a set, with groups of its own.

    The rows run through the sets and then along `dim`. All other axes are channels.
    """

    dim: int
    order: tuple[int, ...] | None  # Sets, `dim`, channels. None if the tensor has them so.
    sets: tuple[int, ...]
    channels: tuple[int, ...]

    def fold(self, values: Tensor) -> Tensor:
        if self.order is None and not self.sets and len(self.channels) == 1:
            return values
        rows = math.prod(self.sets) * values.shape[self.dim]
        values = values if self.order is None else values.permute(self.order)
        return values.reshape(rows, math.prod(self.channels))

    def unfold(self, rows: Tensor) -> Tensor:
        if self.order is None and not self.sets and len(self.channels) == 1:
            return rows
        length = rows.shape[0] // math.prod(self.sets)
        values = rows.reshape(*self.sets, length, *self.channels)
        if self.order is not None:
            values = values.movedim(tuple(range(values.ndim)), self.order)
        return values.contiguous()


def _arrange(
    index: Tensor, shape: Sequence[int], dim: int, make: Callable[..., Groups], size: int | None
) -> tuple[Axes, Groups]:
    """Broadcasts `index` to `shape`, and passes it to one of the constructors of Groups."""
    lined_up = aligned(index, len(shape), dim)
    if lined_up.ndim != len(shape) or any(
        own not in (1, wanted) for own, wanted in zip(lined_up.shape, shape, strict=True)
    ):
        raise ValueError(
            f"an index of the shape {list(index.shape)} cannot be broadcast to {list(shape)} "
            f"along axis {dim}"
        )
    others = [axis for axis in range(len(shape)) if axis != dim]
    if any(shape[axis] == 0 for axis in others):  # Without channels, the index has no values.
        lined_up = aligned(index.new_zeros(shape[dim]), len(shape), dim)
    varying = [axis for axis in others if lined_up.shape[axis] > 1 and lined_up.stride(axis) != 0]
    constant = [axis for axis in others if axis not in varying]
    order = (*varying, dim, *constant)
    sets, channels = (tuple(shape[axis] for axis in axes) for axes in (varying, constant))
    firsts: Any = (..., *[0] * len(constant))
    index = lined_up.permute(order)[firsts].expand(*sets, shape[dim])
    groups = make(index.reshape(math.prod(sets), shape[dim]) if sets else index, size)
    return Axes(dim, None if order == tuple(sorted(order)) else order, sets, channels), groups


def _layout(
    index: Tensor, shape: tuple[int, ...], dim: int, make: Callable[..., Groups], size: int | None
) -> tuple[Axes, Groups]:
    if dim == 0 and index.shape == shape[:1]:  # Most calls are such.
        return Axes(0, None, (), shape[1:]), remembered(make, index, size)
    return remembered(_arrange, index, shape, dim, make, size)


def _without_members(index: Tensor, count: int | None) -> Groups:
    return Groups(count or 0, len(index), torch.full_like(index, -1, dtype=torch.int32))


def by_index(
    index: Tensor, shape: Sequence[int], dim: int, count: int | None
) -> tuple[Axes, Groups]:
    """For values of this shape, which go into `count` groups along `dim`."""
    if 0 in shape and shape[dim] > 0:  # The broadcast index is empty, and asks for no group.
        return _arrange(index, shape, dim, _without_members, count)
    return _layout(index, tuple(shape), dim, Groups.by_index, count)


def by_offsets(indptr: Tensor, shape: Sequence[int]) -> tuple[Axes, Groups]:
    """For values of this shape, which `indptr` divides along its own last axis."""
    dim = indptr.ndim - 1
    target = resized(shape, dim, indptr.shape[dim])
    return _layout(indptr, target, dim, Groups.by_offsets, shape[dim])


def resized(shape: Sequence[Any], dim: int, size: Any) -> tuple[Any, ...]:
    shape = tuple(shape)
    return (*shape[:dim], size, *shape[dim + 1 :])


def checked_axis(src: Tensor, index: Tensor, dim: int | None, name: str = "index") -> int:
    """`dim` counted from the front. None stands for the index's last axis."""
    if not isinstance(src, Tensor):
        raise TypeError(f"src must be a tensor, not {type(src).__name__}")
    check_index(index, src, name)
    ndim = src.ndim
    if not (1 if dim is None else 0) <= index.ndim <= ndim:
        raise ValueError(f"{name} has {index.ndim} axes, but src has {ndim}")
    dim = index.ndim - 1 if dim is None else dim
    if not -ndim <= dim < ndim:
        raise IndexError(f"dim is {dim}, but src has {ndim} axes")
    return dim % ndim


def positions(winners: Tensor, length: int) -> Tensor:
    """From rows to places along `dim`, with `length` for none."""
    return (winners % max(length, 1)).masked_fill_(winners < 0, length)


def stand_in(
    recording: Any, step: Any, src: Tensor, dim: int, size: Any, dtype: torch.dtype | None = None
) -> Any:
    """In a trace: the step's result, which is as `src` but for its size along `dim`."""
    return recording.tensor(step, resized(src.shape, dim, size), dtype or src.dtype, src.device)


def stand_in_pair(recording: Any, step: Any, src: Tensor, dim: int, size: Any) -> Any:
    """Likewise for extremes and their positions."""
    best = stand_in(recording, recording.item(step, 0), src, dim, size)
    return best, stand_in(recording, recording.item(step, 1), src, dim, size, torch.int64)
