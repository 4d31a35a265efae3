"""Taking a call's arguments apart. Calls with equal signatures can share a trace."""

import sys
from typing import Any

import numpy as np
import torch

from voxen._core.maps import Map
from voxen.minkowski.field import TensorField
from voxen.minkowski.sparse_tensor import SparseTensor
from voxen.spconv.core import SparseConvTensor
from voxen.spconv.sites import Layout

CONSTANTS = (type(None), bool, int, float, str, np.int32, np.int64, torch.dtype, torch.device)
_LONGEST_CONSTANT_ARRAY = 8


def is_shape(value: Any) -> bool:
    """Whether it is a short array of integers, which counts as a constant."""
    is_whole = type(value) is np.ndarray and value.dtype.kind == "i"
    return is_whole and value.size <= _LONGEST_CONSTANT_ARRAY


def is_matrix(value: Any) -> bool:
    return type(value) is torch.Tensor and value.ndim == 2


def has_finest_map(field: TensorField) -> bool:
    """Whether sparse() would find its key taken, as it is from the second time on."""
    return field._manager._core.find(((1,) * field.D, "")) is not None


class Arguments:
    """`things` are the distinct objects within them. Equal signatures number them alike."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.things: list[Any] = []
        self._numbers: dict[int, int] = {}
        self.signature = self._describe((args, tuple(kwargs.items())))

    def number(self, thing: Any) -> int:
        number = self._numbers.setdefault(id(thing), len(self.things))
        if number == len(self.things):
            self.things.append(thing)
        return number

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if kind in CONSTANTS:
            return kind, value
        if kind is tuple:
            return kind, *map(self._describe, value)
        is_new = id(value) not in self._numbers
        number = self.number(value)
        if not is_new:
            return number
        if kind is SparseTensor:
            manager = self.number(value._manager)
            return kind, self._matrix(value._F), manager, self._map(value._key._target)
        if kind is TensorField:
            numbers = self.number(value._manager), self.number(value._key._target)
            modes = value.quantization_mode, has_finest_map(value)
            return kind, self._matrix(value._F), value._key._value[0], numbers, modes
        if kind is SparseConvTensor:
            pairings = tuple(
                (key, each.shape, self._layout(each.source), self._layout(each.target))
                for key, each in value.indice_dict.items()
            )
            return kind, self._matrix(value.features), self._layout(value._layout()), pairings
        if kind is list:
            return kind, *map(self._describe, value)
        if kind is dict:
            return kind, *((key, self._describe(item)) for key, item in value.items())
        if is_matrix(value):
            return kind, self._matrix(value)
        return (kind, value.dtype.str, value.shape, value.tobytes()) if is_shape(value) else kind

    @staticmethod
    def _matrix(matrix: torch.Tensor) -> Any:
        return matrix.shape[1], matrix.dtype, matrix.device

    def _map(self, target: Map) -> Any:
        stride, name = target.key
        return self.number(target), stride, name and self.number(sys.intern(name))

    def _layout(self, layout: Layout) -> Any:
        numbers = self.number(layout.core), self.number(layout.map)
        return *numbers, layout.extent, layout.duplicates is None
