"""Noticing changes to a model: to its submodules, parameters, modes and other attributes."""

import enum
import types
from array import array
from typing import Any

import numpy as np
from torch import Tensor, nn

from voxen import _engine

_DEPTH = 3  # Of the containers and objects within a module's attributes.
_LARGEST_ARRAY = 1024
_UNWATCHED = (Tensor, nn.Module, type, types.ModuleType, types.FunctionType, enum.Enum)
_OWN = frozenset(vars(nn.Module()))
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def _contents(container: Any) -> Any:
    """In the order in which the extension sees them, which an OrderedDict may not present."""
    return container.copy() if type(container) is list else dict(dict.items(container))


def _snapshot(value: Any) -> Any:
    return frozenset(value) if type(value) is set else value.tobytes()


def _addresses(contents: Any) -> bytes:
    return array("Q", map(id, contents if type(contents) is list else contents.values())).tobytes()


class Watch:
    def __init__(self, model: nn.Module) -> None:
        self._containers: list[Any] = []
        self._visited: set[int] = set()
        self._values: list[tuple[Any, Any]] = []  # Sets and small arrays, and what they held.
        for module in model.modules():
            state = vars(module)
            # The root's hooks run outside the trace.
            tables = ("_parameters", "_buffers", "_modules", *(() if module is model else _HOOKS))
            self._containers += [state, *(state[name] for name in tables)]
            for name in state.keys() - _OWN:
                self._visit(state[name], _DEPTH)
        self._copies = [_contents(each) for each in self._containers]
        self._addresses = b"".join(map(_addresses, self._copies))

    def _visit(self, value: Any, depth: int) -> None:
        if depth == 0 or id(value) in self._visited or isinstance(value, _UNWATCHED):
            return
        self._visited.add(id(value))
        if type(value) is set or (type(value) is np.ndarray and value.size <= _LARGEST_ARRAY):
            self._values.append((value, _snapshot(value)))
        container = (
            value if isinstance(value, (list, dict, tuple)) else getattr(value, "__dict__", ())
        )
        if type(container) is list or isinstance(container, dict):
            self._containers.append(container)
        for item in list(container.values() if isinstance(container, dict) else container):
            self._visit(item, depth - 1)

    def unchanged(self) -> bool:
        same_values = all(_snapshot(value) == held for value, held in self._values)
        return same_values and _engine.unchanged(self._containers, self._addresses)

    def restore(self) -> None:
        for value, held in self._values:
            if _snapshot(value) == held:
                continue
            if type(value) is set:
                value.clear()
                value.update(held)
            else:
                value.flat = np.frombuffer(held, value.dtype)
        for container, copy in zip(self._containers, self._copies, strict=True):
            if type(container) is list:
                container[:] = copy
            elif not _engine.unchanged([container], _addresses(copy)):
                container.clear()
                container.update(copy)
