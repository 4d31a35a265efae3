"""Taking a call's arguments apart. Calls with equal signatures can share a trace."""

import enum
import sys
import types
from typing import Any

import numpy as np
import torch

from voxen._core.maps import Map
from voxen.minkowski.field import TensorField
from voxen.minkowski.sparse_tensor import SparseTensor
from voxen.spconv.core import SparseConvTensor
from voxen.spconv.sites import Layout

_VALUES = {type(None), bool, int, float, str, np.int32, np.int64, torch.dtype, torch.device}
_LONGEST_CONSTANT_ARRAY = 8
_MINKOWSKI_PARTS = frozenset(("_F", "_C", "_manager", "_key", "_merged", "quantization_mode"))
_PARTS = {
    SparseTensor: _MINKOWSKI_PARTS,
    TensorField: _MINKOWSKI_PARTS,
    SparseConvTensor: {"features", "_sites", "spatial_shape", "batch_size", "indice_dict"},
}


def _is_stateless(function: types.FunctionType) -> bool:
    scope = function.__globals__
    used = [scope[name] for name in function.__code__.co_names if name in scope]
    kinds = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType)
    return function.__closure__ is None and all(isinstance(each, kinds) for each in used)


def is_constant(value: Any) -> bool:
    """Whether a trace may hold it: a plain value, or a choice that is told by `is`."""
    kind = type(value)
    if kind in _VALUES or kind is object or kind is types.EllipsisType:
        return True
    if kind is types.FunctionType:
        return _is_stateless(value)
    if kind is types.BuiltinFunctionType:
        return isinstance(value.__self__, (types.NoneType, types.ModuleType))
    return issubclass(kind, (enum.Enum, type))


def added_attributes(tensor: Any) -> list[tuple[str, Any]]:
    """Those that a user has put on a sparse tensor."""
    parts = _PARTS[type(tensor)]
    return [(name, value) for name, value in vars(tensor).items() if name not in parts]


def is_shape(value: Any) -> bool:
    """Whether it is a short array of integers, which counts as a constant."""
    is_whole = type(value) is np.ndarray and value.dtype.kind == "i"
    return is_whole and value.size <= _LONGEST_CONSTANT_ARRAY


def is_matrix(value: Any) -> bool:
    """Whether it is a plain one, without attributes of a user's."""
    return type(value) is torch.Tensor and value.ndim == 2 and not vars(value)


def has_finest_map(field: TensorField) -> bool:
    """Whether sparse() would find its key taken, as it is from the second time on."""
    return field._manager._core.find(((1,) * field.D, "")) is not None


class Arguments:
    """`things` are the distinct objects within them. Equal signatures number them alike."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.things: list[Any] = []
        self.classes: list[type] = []  # Constants whose attributes may change.
        self._numbers: dict[int, int] = {}
        self.signature = self._describe((args, tuple(kwargs.items())))

    def number(self, thing: Any) -> int:
        number = self._numbers.setdefault(id(thing), len(self.things))
        if number == len(self.things):
            self.things.append(thing)
        return number

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if is_constant(value):
            if issubclass(kind, type):
                self.classes.append(value)
            return kind, value
        if kind is tuple:
            return kind, *map(self._describe, value)
        is_new = id(value) not in self._numbers
        number = self.number(value)
        if not is_new:
            return number
        if kind in _PARTS:
            return kind, self._sparse(value), *map(self._describe, added_attributes(value))
        if kind is list:
            return kind, *map(self._describe, value)
        if kind is dict:
            return kind, *((key, self._describe(item)) for key, item in value.items())
        if is_matrix(value):
            return kind, self._matrix(value)
        return (kind, value.dtype.str, value.shape, value.tobytes()) if is_shape(value) else kind

    def _sparse(self, tensor: Any) -> Any:
        kind = type(tensor)
        if kind is SparseTensor:
            manager = self.number(tensor._manager)
            return self._matrix(tensor._F), manager, self._map(tensor._key._target)
        if kind is TensorField:
            numbers = self.number(tensor._manager), self.number(tensor._key._target)
            modes = tensor.quantization_mode, has_finest_map(tensor)
            return self._matrix(tensor._F), tensor._key._value[0], numbers, modes
        pairings = tuple(
            (key, each.shape, self._layout(each.source), self._layout(each.target))
            for key, each in tensor.indice_dict.items()
        )
        return self._matrix(tensor.features), self._layout(tensor._layout()), pairings

    @staticmethod
    def _matrix(matrix: torch.Tensor) -> Any:
        return matrix.shape[1], matrix.dtype, matrix.device

    def _map(self, target: Map) -> Any:
        stride, name = target.key
        return self.number(target), stride, name and self.number(sys.intern(name))

    def _layout(self, layout: Layout) -> Any:
        numbers = self.number(layout.core), self.number(layout.map)
        return *numbers, layout.extent, layout.duplicates is None
