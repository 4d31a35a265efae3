"""Operators that reduce groups of rows to one row each."""

from typing import Any

from torch import Tensor

from voxen._core.runtime import eager
from voxen._core.symbols import deferred, whole
from voxen.ops import _reductions
from voxen.ops._groups import Groups, check_index
from voxen.ops._memory import remembered
from voxen.ops.rows import count_channels


def _check(features: Tensor, index: Tensor, name: str, reduce: str) -> None:
    count_channels(features)
    check_index(index, features, name)
    if index.ndim != 1:
        raise ValueError(f"{name} has {index.ndim} axes; it must have one")
    if reduce not in ("sum", "mean", "min", "max"):
        raise ValueError(f"reduce is {reduce!r}; use 'sum', 'mean', 'min' or 'max'")


def _like_result(recording: Any, step: Any, features: Tensor, *rest: Any) -> Any:
    rows = rest[2] if len(rest) > 2 else None
    return recording.tensor(step, (rows, features.shape[1]), features.dtype, features.device)


@deferred(_like_result)
def _scatter(features: Tensor, index: Tensor, reduce: str, groups: int | None) -> Tensor:
    if index.shape[0] != features.shape[0]:
        raise ValueError(f"index has {len(index)} values, but features has {len(features)} rows")
    return _reductions.reduce(features, remembered(Groups.by_index, index, groups), reduce)


@deferred(_like_result)
def _segment(features: Tensor, offsets: Tensor, reduce: str) -> Tensor:
    if offsets.shape[0] == 0:
        raise ValueError("offsets is empty; it has one value more than there are segments")
    segments = remembered(Groups.by_offsets, offsets, features.shape[0])
    return _reductions.reduce(features, segments, reduce)


@eager
def scatter_reduce(
    features: Tensor, index: Tensor, reduce: str = "sum", groups: int | None = None
) -> Tensor:
    """Row g of the result is the "sum", "mean", "min" or "max" of the rows whose index is g, or 0.

    The result has `groups` rows. Without that it has index.max() + 1, and the host waits for it.
    The gradient of a minimum or maximum goes to the first row that has it.
    """
    _check(features, index, "index", reduce)
    return _scatter(features, index, reduce, None if groups is None else whole(groups))


@eager
def segment_reduce(features: Tensor, offsets: Tensor, reduce: str = "sum") -> Tensor:
    """As scatter_reduce(), for the groups features[offsets[g] : offsets[g + 1]].

    It neither sorts nor waits. So on a GPU nothing checks that the offsets ascend within the rows.
    """
    _check(features, offsets, "offsets", reduce)
    return _segment(features, offsets, reduce)
