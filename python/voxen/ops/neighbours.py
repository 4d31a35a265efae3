"""Searches among points in space. Of equally distant points, the first wins."""

import itertools

import torch
from torch import Tensor

from voxen import _engine
from voxen._core.observers import is_observed, refuse_observers
from voxen._core.runtime import context_for, eager
from voxen.ops._indices import column


def _check(points: Tensor, name: str) -> Tensor:
    if is_observed():
        refuse_observers()
    if points.ndim != 2 or points.shape[1] != 3:
        raise ValueError(f"{name} has the shape {list(points.shape)}; it must be [rows, 3]")
    return points.detach()


def _items(rows: int, starts: Tensor | None, device: torch.device) -> Tensor:
    """Of each row. The engine checks the starts later."""
    numbers = torch.arange(rows, device=device)
    if starts is None:
        return torch.zeros_like(numbers)
    return torch.bucketize(numbers, starts[1:-1].to(device, torch.int64), right=True)


def _in_float32(*sets: tuple[Tensor, Tensor | None]) -> list[Tensor]:
    """Takes points with their starts. Wider types are first moved, each item by the median of the
    first set's, or map coordinates would lose their metres."""
    if all(each.is_floating_point() and each.dtype is not torch.float64 for each, _ in sets):
        return [each.float() for each, _ in sets]
    points, starts = sets[0]
    items = max(1 if own is None else len(own) for _, own in sets)
    middles = points.new_zeros((items, 3), dtype=torch.float64)
    bounds = [0, len(points)] if starts is None else starts.tolist()
    for item, (first, end) in enumerate(itertools.pairwise(bounds)):
        if len(own := points[first:end]):
            middles[item] = own.double().nanmedian(0).values.nan_to_num(0, 0, 0).round()
    return [(each - middles[_items(len(each), own, each.device)]).float() for each, own in sets]


def _starts(starts: Tensor | None, rows: int, device: torch.device, name: str) -> Tensor | None:
    return column(torch.tensor([0, rows], device=device) if starts is None else starts, name)


def _search(
    points: Tensor,
    queries: Tensor,
    k: int,
    starts: tuple[Tensor | None, Tensor | None],
    radius: float | None,
    takes_first: bool,
) -> tuple[Tensor, Tensor]:
    points, queries = _in_float32(
        (_check(points, "points"), starts[0]), (_check(queries, "queries"), starts[1])
    )
    if radius is not None and not radius > 0:
        raise ValueError(f"radius is {radius}; it must be positive")
    device = points.device
    rows = torch.empty((len(queries), k), dtype=torch.int32, device=device)
    squares = torch.empty_like(rows, dtype=torch.float32)
    _engine.find_neighbours(
        context_for(device),
        rows,
        squares,
        points,
        _starts(starts[0], len(points), device, "starts"),
        queries,
        _starts(starts[1], len(queries), device, "query_starts"),
        float(radius or 0),
        takes_first,
    )
    return rows, squares.sqrt_()


@eager
def knn(
    points: Tensor,
    queries: Tensor,
    k: int,
    starts: Tensor | None = None,
    query_starts: Tensor | None = None,
    radius: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The int32 rows of each query's k nearest points, nearest first, and their distances.

    Both have the shape [queries, k], and hold -1 and infinity where there are too few points, or
    too few nearer than `radius`. In a batch, item b has the points from starts[b] up to
    starts[b + 1], and likewise its queries. The distances are float32, and have no gradient.
    """
    return _search(points, queries, k, (starts, query_starts), radius, False)


@eager
def ball_query(
    points: Tensor,
    queries: Tensor,
    k: int,
    radius: float,
    starts: Tensor | None = None,
    query_starts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As knn(), for the first k points that are nearer than `radius`, in their order."""
    return _search(points, queries, k, (starts, query_starts), radius, True)


@eager
def farthest_points(points: Tensor, count: int | Tensor, starts: Tensor | None = None) -> Tensor:
    """int32 rows: the first point, and then again and again the one farthest from all before it.

    In a batch, `count` is that of every item, or a tensor with one for each.
    """
    (points,) = _in_float32((_check(points, "points"), starts))
    device = points.device
    items = 1 if starts is None else len(starts) - 1
    counts = torch.as_tensor(count, device=device).expand(items)
    sample_starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    rows = torch.empty((max(int(sample_starts[-1]), 0), 1), dtype=torch.int32, device=device)
    batch = points, _starts(starts, len(points), device, "starts")
    _engine.sample_farthest(context_for(device), rows, column(sample_starts, "count"), *batch)
    return rows.flatten()
