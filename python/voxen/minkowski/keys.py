"""The names of coordinate maps and fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from voxen._core.maps import Key


class CoordinateMapKey:
    """A tensor stride and a string id, or, given only 1 + D, a key for an operation to fill in.

    A key that came from a manager keeps its map alive.
    """

    __slots__ = ("_size", "_target", "_value")

    _size: int
    _target: Any
    _value: Key | None

    def __init__(self, tensor_stride: int | Sequence[int], string_id: str = "") -> None:
        self._target = self._value = None
        if isinstance(tensor_stride, int):
            self._size = tensor_stride
        else:
            self.set_key(tensor_stride, string_id)

    @classmethod
    def _of(cls, target: Any) -> CoordinateMapKey:
        key = cls.__new__(cls)
        key._bind(target)
        return key

    def _bind(self, target: Any) -> None:
        self._target = target
        self._value = target.key
        self._size = len(target.key[0]) + 1

    def _read(self) -> Key:
        if self._value is None:
            raise ValueError("the coordinate map key is not set; take one from a tensor")
        return self._value

    def is_key_set(self) -> bool:
        return self._value is not None

    def get_key(self) -> tuple[list[int], str]:
        return self.get_tensor_stride(), self._read()[1]

    def set_key(self, tensor_stride: Any, string_id: str = "") -> None:
        """Takes the two parts, or the pair that get_key() returns."""
        if len(tensor_stride) == 2 and isinstance(tensor_stride[1], str):
            tensor_stride, string_id = tensor_stride
        self._target = None
        self._value = tuple(int(value) for value in tensor_stride), string_id
        self._size = len(tensor_stride) + 1

    def get_tensor_stride(self) -> list[int]:
        return list(self._read()[0])

    def get_coordinate_size(self) -> int:
        return self._size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self._value == other._value

    def __hash__(self) -> int:
        return hash(self._value)

    def __repr__(self) -> str:
        if self._value is None:
            return "coordinate map key: not set"
        suffix = f":{self._value[1]}" if self._value[1] else ""
        return f"coordinate map key:{self.get_tensor_stride()}{suffix}"

    def __reduce__(self) -> tuple[Any, ...]:
        return CoordinateMapKey, (self._size,) if self._value is None else self.get_key()

    def __deepcopy__(self, memo: Any) -> CoordinateMapKey:
        copy = CoordinateMapKey(self._size)
        copy._value, copy._target = self._value, self._target
        return copy
