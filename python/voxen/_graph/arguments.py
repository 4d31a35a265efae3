"""Taking a call's arguments apart. Calls with equal signatures can share a trace."""

from __future__ import annotations

import enum
import sys
import types
from typing import Any

import numpy as np
import torch

from voxen._core.maps import GENERATED_ID_MARK, Field, Manager, Map
from voxen._graph.structures import adapter_for, is_constant

_LONGEST_CONSTANT_ARRAY = 8


class Form(enum.IntEnum):
    """A signature is (form, ...), or the number of a thing that it has described before."""

    CONSTANT = 0  # Its class and its value.
    NUMBER = 1  # From here on, the thing's number comes next. Its class.
    TENSOR = 2  # Its axes but the first, its number of axes, its type and its device.
    MANAGER = 3  # Its owner's number, its axes and its device.
    MAP = 4  # Its owner's number, its tensor stride and its id, or a number for a generated one.
    FIELD = 5  # Its owner's number and its tensor stride.
    ARRAY = 6  # A short one of integers, which counts as a constant.
    STRUCTURE = 7  # Its class, the names of its parts, and their signatures.
    OPAQUE = 8  # Its class.


class Arguments:
    """`things` are the objects and numbers within them. Equal signatures number them alike."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.things: list[Any] = []
        self.code: list[Any] = []  # Classes and functions, which may hold state.
        self._numbers: dict[int, int] = {}
        self._tokens: dict[int, int] = {}
        self.signature = self._describe((args, kwargs))

    def _token(self, thing: Any) -> int:
        """For what only matters by being the same or not."""
        return self._tokens.setdefault(id(thing), len(self._tokens))

    def _describe(self, value: Any) -> Any:
        kind, number = type(value), len(self.things)
        if kind is int or kind is float:
            self.things.append(value)
            return Form.NUMBER, number, kind
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        if is_constant(value):
            if isinstance(value, (type, types.FunctionType)):
                self.code.append(value)
            return Form.CONSTANT, kind, value
        self.things.append(value)
        if kind is not tuple:
            self._numbers[id(value)] = number
        if adapter := adapter_for(kind):
            adapter.prepare(value)
            parts = adapter.take_apart(value)
            return Form.STRUCTURE, number, kind, tuple(parts), *map(self._describe, parts.values())
        if kind is torch.Tensor and value.layout is torch.strided and not vars(value):
            return Form.TENSOR, number, value.shape[1:], value.ndim, value.dtype, value.device
        if kind is Map:
            stride, name = value.key
            name = self._token(sys.intern(name)) if name.startswith(GENERATED_ID_MARK) else name
            return Form.MAP, number, self._token(value.owner), stride, name
        if kind is Manager:
            return Form.MANAGER, number, self._token(value.handle), value.dims, value.device
        if kind is Field:
            return Form.FIELD, number, self._token(value.owner), value.key[0]
        if kind is np.ndarray and value.dtype.kind == "i" and value.size <= _LONGEST_CONSTANT_ARRAY:
            return Form.ARRAY, number, value.dtype.str, value.shape, value.tobytes()
        return Form.OPAQUE, number, kind
