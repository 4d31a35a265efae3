"""torch_cluster's searches; see docs/companions.md."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from voxen import ops
from voxen.torch_cluster._search import in_space, rows_of, search, starts_of

__all__ = ["fps", "grid_cluster", "knn", "knn_graph", "nearest", "radius", "radius_graph"]
__version__ = "1.6.3"  # Of the interface.


def _edges(rows: Tensor) -> Tensor:
    queries, places = (rows >= 0).nonzero(as_tuple=True)
    return torch.stack([queries, rows[queries, places].long()])


def _graph(edges: Tensor, loop: bool, flow: str) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow is {flow!r}; use 'source_to_target' or 'target_to_source'")
    edges = edges if loop else edges[:, edges[0] != edges[1]]
    return edges.flip(0) if flow == "source_to_target" else edges


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """[2, edges]: rows of y, and of their k nearest in x. It finds batch_size by itself."""
    if cosine:
        x, y = (torch.nn.functional.normalize(rows_of(each)) for each in (x, y))
    return _edges(search(x, y, k, batch_x, batch_y, None))


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    return _graph(knn(x, x, k + (not loop), batch, batch, cosine), loop, flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    return _edges(search(x, y, max_num_neighbors, batch_x, batch_y, r))


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    return _graph(radius(x, x, r, batch, batch, max_num_neighbors + (not loop)), loop, flow)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each row of x, the nearest of y."""
    rows = search(y, x, 1, batch_y, batch_x, None).flatten().long()
    if (rows < 0).any():
        raise ValueError("a row of x is not finite, or its batch item has no row in y")
    return rows


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Any = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Any = None,
) -> Tensor:
    points = rows_of(src)
    if points.shape[1] > 3:
        raise NotImplementedError(f"Voxen's fps takes up to 3 axes, not {points.shape[1]}")
    (starts,) = starts_of((points, batch)) if ptr is None else [torch.as_tensor(ptr).to(src.device)]
    sizes = starts.diff()
    kind = torch.promote_types(src.dtype, torch.float32)
    share = torch.as_tensor(0.5 if ratio is None else ratio, dtype=kind, device=src.device)
    # The engine starts from each item's first row, so another changes places with that.
    rows = torch.arange(len(points), device=src.device)
    if random_start:
        firsts, counts = starts[:-1][sizes > 0], sizes[sizes > 0]
        drawn = firsts + torch.randint_like(counts, 2**31 - 1) % counts
        rows[firsts], rows[drawn] = drawn.long(), firsts.long()
    return rows[
        ops.farthest_points(in_space(points[rows]), (sizes * share).ceil().long(), starts).long()
    ]


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The number of each row's cell, with the first axis running fastest."""
    points = rows_of(pos)
    start = points.amin(0) if start is None else start
    end = points.amax(0) if end is None else end
    counts = ((end - start) / size).long() + 1
    return (((points - start) / size).long() * (counts.cumprod(0) // counts)).sum(1)


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(
            f"Voxen does not offer torch_cluster.{name}; install the real torch_cluster, and leave "
            "it out of VOXEN_REPLACE"
        )

    return refuse


# PyTorch Geometric imports these whenever it finds the package.
graclus_cluster, random_walk = _refusal("graclus_cluster"), _refusal("random_walk")


def _register() -> None:
    sys.modules["torch_cluster"] = sys.modules[__name__]
