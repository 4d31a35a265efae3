"""Base classes, and the reading of per-axis arguments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from voxen._core.maps import MAX_DIMS
from voxen._core.runtime import evaluating

PerAxis: TypeAlias = "int | Sequence[int] | np.ndarray[Any, Any] | Tensor"


def check_dimension(dimension: int | None) -> int:
    if dimension is None or not 1 <= dimension <= MAX_DIMS:
        raise ValueError(
            f"dimension is {dimension}; give the number of spatial axes, 1 to {MAX_DIMS}"
        )
    return int(dimension)


def convert_to_int_list(arg: PerAxis, dimension: int, name: str = "the argument") -> list[int]:
    """One integer per axis, from one for all or one for each."""
    given: Any = arg.tolist() if isinstance(arg, (Tensor, np.ndarray, np.generic)) else arg
    values = list(given) if isinstance(given, Sequence) else [given] * dimension
    try:
        whole = [int(value) for value in values]
    except (TypeError, ValueError):
        whole = []
    if len(whole) != dimension or whole != values:
        raise ValueError(
            f"{name} is {arg!r}; give one integer, or one for each of {dimension} axes"
        )
    return whole


def positive_axes(arg: PerAxis, dimension: int, name: str) -> list[int]:
    values = convert_to_int_list(arg, dimension, name)
    if min(values) < 1:
        raise ValueError(f"{name} is {arg!r}; it must be at least 1 on every axis")
    return values


def convert_to_int_tensor(arg: PerAxis, dimension: int) -> Tensor:
    return torch.tensor(convert_to_int_list(arg, dimension), dtype=torch.int32)


class MinkowskiModuleBase(nn.Module):
    pass


class MinkowskiNetwork(nn.Module, ABC):
    """A module that knows its number of spatial axes, `D`."""

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D

    @abstractmethod
    def forward(self, x: Any) -> Any: ...

    def init(self, x: Any) -> None:
        """Builds the maps that the network needs for `x`, by one pass that learns nothing."""
        with evaluating(self):
            self(x)


class Operation:
    """Stands for one of MinkowskiEngine's autograd functions: call `apply` on it."""
