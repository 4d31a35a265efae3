"""Stand-ins for numbers that differ from call to call: sizes, and what a tensor's item() gives."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from voxen._graph.script import Step

# What a size that is not known stands for in each of the two probes; see probes.py.
PROBE_SIZES = 240, 480


class Number:
    """Arithmetic is recorded. Whatever needs the value asks the recording for it."""

    def __init__(self, recording: Any, step: Step, probes: tuple[Any, Any], is_fixed: bool) -> None:
        self._recording, self.step, self.probes = recording, step, probes
        self.is_fixed = is_fixed  # It is an axis that was the same in both probes,
        self.is_checked = False  # and each run makes sure of that.

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # type: ignore[override]
        """So that isinstance() takes it for what it stands for."""
        return type(self.probes[0])

    def value(self) -> Any:
        return self._recording.value_of(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.probes[0], name):
            raise AttributeError(name)
        return getattr(self.value(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.value(), dtype)

    def __reduce_ex__(self, _: Any) -> Any:
        return type(self.probes[0]), (self.value(),)

    def __copy__(self) -> Number:
        return self

    def __deepcopy__(self, _: Any) -> Number:
        return self

    def __bool__(self) -> bool:
        return bool(_calculate(operator.ne, self, 0))


# PyTorch's functions take these two kinds in place of numbers, without asking for their values.
class _Integer(Number, torch.SymInt):  # type: ignore[misc]
    def __index__(self) -> int:
        return operator.index(self.value())


class _Real(Number, torch.SymFloat):  # type: ignore[misc]
    pass


def is_number(value: Any) -> bool:
    return issubclass(type(value), Number)


def make_number(recording: Any, step: Step, probes: tuple[Any, Any], is_fixed: bool = False) -> Any:
    """Truth values are there to be branched on, so they are settled at once."""
    kind = _Real if type(probes[0]) is float else _Integer
    number = kind(recording, step, probes, is_fixed)
    return number if type(probes[0]) in (int, float) else number.value()


def _probe(function: Callable[..., Any], operands: list[Any]) -> Any:
    try:
        return function(*operands)
    except ArithmeticError:  # A difference of two sizes is 0 in a probe.
        return function(*(type(each)(1) for each in operands))


def _calculate(function: Callable[..., Any], *operands: Any) -> Any:
    numbers = [each for each in operands if is_number(each)]
    if any(isinstance(each, torch.Tensor) for each in operands):
        return NotImplemented
    if not all(is_number(each) or type(each) in (int, float, bool) for each in operands):
        if not any(isinstance(each, (np.ndarray, np.generic)) for each in operands):
            return NotImplemented
        return function(*(each.value() if is_number(each) else each for each in operands))
    is_repeated = len({each.step for each in numbers}) < len(numbers)
    if function in (operator.eq, operator.ne) and is_repeated and type(numbers[0]) is _Integer:
        return function is operator.eq
    recording = numbers[0]._recording
    first, second = (
        _probe(function, [each.probes[index] if is_number(each) else each for each in operands])
        for index in (0, 1)
    )
    step = recording.call(function, *operands, plain=True, shared=True, timeless=True)
    return make_number(recording, step, (first, second), all(each.is_fixed for each in numbers))


def _recorded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: _calculate(function, *operands)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda right, left: _calculate(function, left, right)


def _settled(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda number, *rest: function(number.value(), *rest)


def _define_methods() -> None:
    methods: dict[str, Any] = {}
    for name in [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "lshift",
        "rshift",
        "and",
        "or",
        "xor",
    ]:
        function = getattr(operator, f"__{name}__")
        methods.update({name: _recorded(function), f"r{name}": _reflected(function)})
    for name in ["eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"]:
        methods[name] = _recorded(getattr(operator, name))
    for function in (round, math.floor, math.ceil, math.trunc):
        methods[function.__name__] = _recorded(function)
    for function in (int, float, hash, repr, str, format, divmod):
        methods[function.__name__] = _settled(function)
    for name, method in methods.items():
        setattr(Number, f"__{name}__", method)


_define_methods()
