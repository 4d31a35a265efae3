"""Codes and orders along space-filling curves, as Point Transformer V3 has them."""

from typing import Any

import torch
from torch import Tensor

from voxen import _engine
from voxen._core.maps import Manager, as_int32
from voxen._core.runtime import eager

CURVES = ("z", "z-trans", "hilbert", "hilbert-trans")  # In the order of voxen_curve.


def curve_number(curve: str) -> int:
    if curve not in CURVES:
        raise ValueError(f"there is no curve {curve!r}; use one of {list(CURVES)}")
    return CURVES.index(curve)


def _arguments(coordinates: Tensor, curve: str) -> tuple[Any, ...]:
    if coordinates.ndim != 2 or coordinates.shape[1] != 4 or coordinates.is_floating_point():
        raise ValueError(
            f"coordinates is {coordinates.dtype} {list(coordinates.shape)}; it must be integers "
            "of the shape [rows, 4], with the batch index first"
        )
    manager = Manager(3, coordinates.device)
    sites, links = manager.insert(as_int32(coordinates, "coordinates"), (1, 1, 1))
    return manager.context, sites.handle, links.handle, curve_number(curve)


@eager
def curve_codes(coordinates: Tensor, curve: str = "z") -> Tensor:
    """int64 [rows]: each row's batch index, and below that its place on the curve.

    `curve` is "z" or "hilbert", or with "-trans" after it that curve with x and y exchanged. It
    fills a cube whose side is the first power of two above the largest coordinate plus one. An axis
    with negative coordinates is first moved up until its lowest is 0.
    """
    arguments = _arguments(coordinates, curve)
    words = torch.empty((len(coordinates), 2), dtype=torch.int32, device=coordinates.device)
    _engine.map_codes(*arguments, words)
    return words.view(torch.int64).flatten()


@eager
def curve_order(coordinates: Tensor, curve: str = "z") -> tuple[Tensor, Tensor]:
    """The rows by ascending curve_codes(), and where each batch item starts among them and the last
    ends. Both are int32. Rows with equal coordinates keep their order."""
    order, starts = _engine.map_order(*_arguments(coordinates, curve))
    return order.flatten(), starts.flatten()
