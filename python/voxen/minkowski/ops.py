"""Joining tensors that share their coordinates, and conversion from and to dense tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from voxen._core import functions
from voxen._core.maps import Grid
from voxen._core.runtime import eager
from voxen.minkowski.common import MinkowskiModuleBase
from voxen.minkowski.field import TensorField
from voxen.minkowski.pointwise import features_of
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse
from voxen.minkowski.state import default_manager
from voxen.minkowski.tensor import Tensor


def _join(given: Sequence[Any], join: Callable[[list[torch.Tensor]], torch.Tensor]) -> Any:
    tensors = given[0] if len(given) == 1 and isinstance(given[0], (list, tuple)) else given
    if not tensors:
        raise ValueError("give at least one tensor")
    for tensor in tensors:
        features_of(tensor)
    joined = tensors[0]._with(join([tensors[0]._aligned(tensor) for tensor in tensors]))
    if isinstance(joined, TensorField):
        joined.quantization_mode = TensorField.quantization_mode
    return joined


def _total(features: list[torch.Tensor]) -> torch.Tensor:
    return sum(features[1:], features[0])


def _variance(features: list[torch.Tensor]) -> torch.Tensor:
    centre = _total(features) / len(features)
    return _total([(each - centre) ** 2 for each in features]) / len(features)


def cat(*sparse_tensors: Any) -> Any:
    """Joins the channels of tensors with one key, given one by one or as a list."""
    return _join(sparse_tensors, lambda features: torch.cat(features, dim=1))


def _sum(*sparse_tensors: Any) -> Any:
    return _join(sparse_tensors, _total)


def mean(*sparse_tensors: Any) -> Any:
    return _join(sparse_tensors, lambda features: _total(features) / len(features))


def var(*sparse_tensors: Any) -> Any:
    """Divides by the number of tensors."""
    return _join(sparse_tensors, _variance)


class MinkowskiStackCat(nn.Sequential):
    """Runs its children side by side on one input, and joins their results."""

    def forward(self, input: Any) -> Any:
        return cat([module(input) for module in self])


class MinkowskiStackSum(nn.Sequential):
    def forward(self, input: Any) -> Any:
        return _sum([module(input) for module in self])


class MinkowskiStackMean(nn.Sequential):
    def forward(self, input: Any) -> Any:
        return mean([module(input) for module in self])


class MinkowskiStackVar(nn.Sequential):
    def forward(self, input: Any) -> Any:
        return var([module(input) for module in self])


def dense_coordinates(shape: Sequence[int]) -> torch.Tensor:
    """The coordinates of every site of a tensor [B, C, X1, ..., XD], in lexicographic order."""
    if len(shape) < 3:
        raise ValueError(f"shape is {list(shape)}, expected [B, C, X1, ..., XD]")
    axes = [torch.arange(size, dtype=torch.int32) for size in (shape[0], *shape[2:])]
    return torch.cartesian_prod(*axes)


def _channels_last(dense: torch.Tensor, format: str | None) -> torch.Tensor:
    if not isinstance(dense, torch.Tensor) or dense.ndim < 3:
        raise ValueError(
            "the input must be a torch.Tensor with a batch, a channel and a spatial axis"
        )
    format = format or "BC" + "X" * (dense.ndim - 2)
    if sorted(format) != sorted("BC" + "X" * (dense.ndim - 2)):
        raise ValueError(
            f"format is {format!r}; name the {dense.ndim} axes with one B, one C and Xs, as in BCXX"
        )
    return dense.movedim((format.index("B"), format.index("C")), (0, -1))


def _from_grid(dense: torch.Tensor, drop_zeros: bool) -> SparseTensor:
    dims = dense.ndim - 2
    cells = dense.flatten(0, -2)
    manager = default_manager(dims, None)
    core = manager._accept(cells.new_empty((0, 1 + dims)))
    marks = None
    if drop_zeros:
        marks = cells if cells.is_floating_point() else (cells != 0).float()
    grid = Grid(dense.shape[0], dense.shape[1:-1], [0] * dims, [1] * dims)
    target, point_map = core.from_grid(grid, marks)
    return SparseTensor._on(functions.slice_rows(cells, point_map), manager, target)


@eager
def to_sparse(
    x: torch.Tensor, format: str | None = None, coordinates: Any = None, device: Any = None
) -> SparseTensor:
    """Keeps the sites with a non-zero channel. `coordinates` is not needed, and is not read."""
    return _from_grid(_channels_last(x, format).to(device), drop_zeros=True)


@eager
def to_sparse_all(
    dense_tensor: torch.Tensor, coordinates: torch.Tensor | None = None
) -> SparseTensor:
    """Keeps every site of [B, C, X1, ..., XD], under `coordinates` if those are given."""
    dense = _channels_last(dense_tensor, None)
    if coordinates is None:
        return _from_grid(dense, drop_zeros=False)
    return SparseTensor(dense.flatten(0, -2), coordinates)


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    """Takes a field or a dense tensor. Zeros are removed only if `coordinates` is given too."""

    def __init__(self, remove_zeros: bool = True, coordinates: torch.Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros = remove_zeros
        self.coordinates = coordinates

    def forward(self, input: TensorField | torch.Tensor) -> SparseTensor:
        if isinstance(input, TensorField):
            return input.sparse()
        if self.remove_zeros and self.coordinates is not None:
            return to_sparse(input)
        return to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> torch.Tensor:
        check_sparse(input)
        return input.dense(shape=self.shape)[0]


class MinkowskiToFeature(MinkowskiModuleBase):
    def forward(self, x: Tensor) -> torch.Tensor:
        return features_of(x)
