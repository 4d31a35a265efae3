"""From a coordinate map to PyTorch's dense and COO tensors."""

from typing import Any

import torch
from torch import Tensor

from voxen._core import functions
from voxen._core.functions import Reduction
from voxen._core.maps import Grid, Map
from voxen._core.runtime import CPU
from voxen._core.symbols import deferred
from voxen.minkowski.common import convert_to_int_list


def _corner(given: Any, dims: int, name: str) -> list[int]:
    values = torch.as_tensor(given)
    return convert_to_int_list(values.flatten() if values.ndim else values, dims, name)


def _steps(source: Map, contract: bool) -> list[int]:
    return [max(stride, 1) if contract else 1 for stride in source.key[0]]


def _bounds(coordinates: Tensor) -> tuple[list[int], list[int]]:
    lowest, highest = torch.stack(coordinates.aminmax(dim=0)).tolist()
    return lowest, highest


def _extent(first: list[int], last: list[int], steps: list[int]) -> list[int]:
    return [(end - start) // step + 1 for start, end, step in zip(first, last, steps, strict=True)]


def _int_tensor(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cpu")


def _like_dense(recording: Any, step: Any, features: Tensor, source: Map, *_: Any) -> Any:
    dims = len(source.key[0])
    shape = None, features.shape[1], *[None] * dims
    cells = recording.tensor(recording.item(step, 0), shape, features.dtype, features.device)
    origin = recording.tensor(recording.item(step, 1), (1, dims), torch.int32, CPU)
    return cells, origin, recording.tensor(recording.item(step, 2), (dims,), torch.int32, CPU)


@deferred(_like_dense)
def to_dense(
    features: Tensor, source: Map, shape: Any, min_coordinate: Any, contract_stride: bool
) -> tuple[Tensor, Tensor, Tensor]:
    dims, steps = len(source.key[0]), _steps(source, contract_stride)
    origin = _corner(0 if min_coordinate is None else min_coordinate, dims, "min_coordinate")
    first, extent = [0, *origin], [0] * (1 + dims)
    if source.rows > 0:
        lowest, highest = _bounds(source.coordinates())
        if any(low < start for low, start in zip(lowest, first, strict=True)):
            raise ValueError(
                f"the coordinates go down to {lowest}, below the first cell {first}; "
                "pass a lower min_coordinate"
            )
        extent = _extent(first, highest, [1, *steps])
    if shape is not None:
        if len(shape) != 2 + dims:
            raise ValueError(f"shape is {list(shape)}, expected [B, C] and {dims} spatial sizes")
        needed, extent = extent, [shape[0], *shape[2:]]
        if any(need > size for need, size in zip(needed, extent, strict=True)):
            raise ValueError(
                f"shape is {list(shape)}, but the rows need {needed[0]} batch items of size "
                f"{needed[1:]}; pass a larger shape"
            )
    point_map = source.to_grid(Grid(extent[0], extent[1:], origin, steps))
    reduction = Reduction.SUM if features.is_floating_point() else Reduction.FIRST
    cells = functions.quantize(features, point_map, reduction).view(*extent, features.shape[1])
    return cells.movedim(-1, 1).contiguous(), _int_tensor([origin]), _int_tensor(source.key[0])


def to_coo(
    features: Tensor, source: Map, min_coords: Any, max_coords: Any, contract_coords: bool
) -> tuple[Tensor, Tensor, Tensor]:
    dims, steps = len(source.key[0]), [1, *_steps(source, contract_coords)]
    coordinates = source.coordinates()
    lowest, highest = _bounds(coordinates) if source.rows else ([0] * (1 + dims), [-1] * (1 + dims))
    first = [0, *(lowest[1:] if min_coords is None else _corner(min_coords, dims, "min_coords"))]
    last = highest if max_coords is None else [highest[0], *_corner(max_coords, dims, "max_coords")]
    limits = zip(first, lowest, highest, last, strict=True)
    if source.rows and not all(start <= low and high <= end for start, low, high, end in limits):
        raise ValueError(
            f"the coordinates range from {lowest} to {highest}, outside {first} to {last}; "
            "widen min_coords and max_coords"
        )
    indices = coordinates.long()
    indices = (indices - indices.new_tensor(first)) // indices.new_tensor(steps)
    size = (*_extent(first, last, steps), features.shape[1])
    corner = [start // step for start, step in zip(first, steps, strict=True)]
    matrix = torch.sparse_coo_tensor(indices.t(), features, size, check_invariants=False)
    return matrix, _int_tensor([corner[1:]]), _int_tensor(source.key[0])
