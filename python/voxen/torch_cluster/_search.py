"""Searches in any number of axes, by batch indices."""

import itertools

import torch
from torch import Tensor

from voxen import ops

_PAIRS_AT_ONCE = 2**24


def rows_of(points: Tensor) -> Tensor:
    return points.detach()[:, None] if points.ndim == 1 else points.detach().flatten(1)


def in_space(points: Tensor) -> Tensor:
    return torch.nn.functional.pad(points, (0, 3 - points.shape[1]))


def starts_of(*sets: tuple[Tensor, Tensor | None]) -> list[Tensor]:
    """For each pair of points and their batch indices, with the same number of items."""
    batches = []
    for points, batch in sets:
        batch = points.new_zeros(len(points), dtype=torch.int64) if batch is None else batch
        if batch.shape != (len(points),) or (batch.diff() < 0).any():
            raise ValueError("batch must have an index for each point, and must be sorted")
        batches.append(batch.contiguous())
    items = max((int(batch[-1]) + 1 for batch in batches if len(batch)), default=1)
    bounds = torch.arange(items + 1, device=batches[0].device)
    return [torch.searchsorted(batch, bounds.to(batch.dtype)) for batch in batches]


def _by_comparing_all(x: Tensor, y: Tensor, k: int, radius: float | None) -> Tensor:
    kind = torch.promote_types(x.dtype, torch.float32)
    distances = torch.cdist(y.to(kind), x.to(kind), compute_mode="donot_use_mm_for_euclid_dist")
    is_beyond = ~(distances < (torch.inf if radius is None else radius))
    keys = distances.masked_fill(is_beyond, torch.inf) if radius is None else is_beyond.byte()
    rows = keys.sort(stable=True, dim=1).indices[:, :k]
    return rows.masked_fill(is_beyond.gather(1, rows), -1)


def search(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    radius: float | None,
) -> Tensor:
    """[len(y), k] rows of x or -1: the nearest, or the first within a radius."""
    x, y = rows_of(x), rows_of(y)
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"x has {x.shape[1]} axes, but y has {y.shape[1]}")
    starts = starts_of((x, batch_x), (y, batch_y))
    if x.shape[1] <= 3 and radius is None:
        return ops.knn(in_space(x), in_space(y), k, starts[0], starts[1])[0]
    if x.shape[1] <= 3 and radius:
        return ops.ball_query(in_space(x), in_space(y), k, radius, *starts)[0]
    rows = torch.full((len(y), k), -1, device=x.device)
    spans = (itertools.pairwise(each.tolist()) for each in starts)
    for (first, end), (begin, last) in zip(*spans, strict=True):
        step = _PAIRS_AT_ONCE // (end - first + 1) + 1
        for part in (slice(at, min(at + step, last)) for at in range(begin, last, step)):
            found = _by_comparing_all(x[first:end], y[part], k, radius)
            rows[part, : found.shape[1]] = found + first * (found >= 0)
    return rows
