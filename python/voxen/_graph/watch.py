"""Noticing changes to a model: to its submodules, parameters, modes and other attributes."""

import enum
import itertools
import types
from array import array
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from voxen import _engine

_DEPTH = 3  # Of the containers and objects within a module's attributes.
_LARGEST_ARRAY = 1024
_UNWATCHED = (Tensor, types.ModuleType, enum.Enum)
_OWN = frozenset(vars(nn.Module()))
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_FIXED_PACKAGES = ("abc", "builtins", "collections", "numpy", "torch", "typing", "voxen")
_UNSET = object()


def _contents(container: Any) -> Any:
    """In the order in which the extension sees them, which an OrderedDict may not present."""
    return container.copy() if type(container) is list else dict(dict.items(container))


def _addresses(contents: Any) -> bytes:
    items = contents if type(contents) is list else itertools.chain(*contents.items())
    return array("Q", map(id, items)).tobytes()


class _Held:
    """State that is neither a dictionary nor a list, as it was. Its items count by identity."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        self.items = self.read()

    def read(self) -> Any:
        return list(self.holder)

    def unchanged(self) -> bool:
        return list(map(id, self.read())) == list(map(id, self.items))

    def restore(self) -> None:
        self.holder.clear()
        (self.holder.update if isinstance(self.holder, set) else self.holder.extend)(self.items)


class _HeldBytes(_Held):
    def read(self) -> Any:
        return [self.holder.tobytes()]

    def unchanged(self) -> bool:
        return bool(self.read() == self.items)

    def restore(self) -> None:
        self.holder.flat = np.frombuffer(self.items[0], self.holder.dtype)


class _HeldAttributes(_Held):
    """Of a class, or in an object's slots."""

    def __init__(self, holder: Any, names: list[str]) -> None:
        self.names = names
        super().__init__(holder)

    def read(self) -> Any:
        return [getattr(self.holder, name, _UNSET) for name in self.names]

    def restore(self) -> None:
        for name, old, new in zip(self.names, self.items, self.read(), strict=True):
            if old is _UNSET and new is not _UNSET:
                delattr(self.holder, name)
            elif old is not new:
                setattr(self.holder, name, old)


def _ordinary_names(kind: type) -> list[str]:
    """Python adds special ones by itself, as when an instance is copied."""
    return [name for name in vars(kind) if not name.startswith("__")]


class _HeldClass(_HeldAttributes):
    def __init__(self, kind: type) -> None:
        self._size = len(vars(kind))
        super().__init__(kind, _ordinary_names(kind))

    def read(self) -> Any:
        members = vars(self.holder)
        return [members.get(name, _UNSET) for name in self.names]

    def _added(self) -> set[str]:
        return set(_ordinary_names(self.holder)) - set(self.names)

    def unchanged(self) -> bool:
        return super().unchanged() and (len(vars(self.holder)) == self._size or not self._added())

    def restore(self) -> None:
        super().restore()
        for name in self._added():
            delattr(self.holder, name)


def _slots(value: Any) -> list[str]:
    kinds = [kind for kind in type(value).__mro__ if "__slots__" in vars(kind)]
    members = itertools.chain.from_iterable(vars(kind).items() for kind in kinds)
    return [name for name, member in members if type(member) is types.MemberDescriptorType]


class Watch:
    def __init__(self, model: nn.Module, classes: Sequence[type] = ()) -> None:
        self._model = model
        self._containers: list[Any] = []  # Dictionaries and lists, which the extension compares.
        self._others: list[_Held] = []
        self._depths: dict[int, int] = {}  # The greatest with which each object was visited.
        for root in (model, *classes):
            self._visit(root, _DEPTH)
        self._copies = [_contents(each) for each in self._containers]
        self._addresses = b"".join(map(_addresses, self._copies))

    def _visit(self, value: Any, depth: int) -> None:
        if depth == 0 or isinstance(value, _UNWATCHED):
            return
        if isinstance(value, nn.Module):
            self._visit_modules(value)
        elif isinstance(value, type):
            self._visit_classes(value)
        elif self._depths.get(id(value), 0) < depth:
            is_new = id(value) not in self._depths
            self._depths[id(value)] = depth
            containers, others, items = self._take_apart(value)
            if is_new:
                self._containers += containers
                self._others += others
            for item in items:
                self._visit(item, depth - 1)

    def _visit_modules(self, root: nn.Module) -> None:
        modules = [each for each in root.modules() if id(each) not in self._depths]
        self._depths.update((id(each), _DEPTH) for each in modules)
        for module in modules:
            state = vars(module)
            hooks = () if module is self._model else _HOOKS  # The root's run outside the trace.
            tables = ("_parameters", "_buffers", "_modules", *hooks)
            self._containers += [state, *(state[name] for name in tables)]
            self._visit_classes(type(module))
            for name in state.keys() - _OWN:
                self._visit(state[name], _DEPTH)

    def _visit_classes(self, last: type) -> None:
        for kind in last.__mro__:
            if id(kind) in self._depths:
                continue
            self._depths[id(kind)] = _DEPTH
            if str(kind.__module__).partition(".")[0] not in _FIXED_PACKAGES:
                self._others.append(held := _HeldClass(kind))
                for item in held.items:
                    self._visit(item, _DEPTH)

    @staticmethod
    def _take_apart(value: Any) -> tuple[list[Any], list[_Held], list[Any]]:
        """The containers and other state to watch in an object, and the items within them."""
        if type(value) is list:
            return [value], [], value.copy()
        if isinstance(value, dict):
            return [value], [], list(dict.values(value))
        if isinstance(value, tuple):
            return [], [], list(value)
        if isinstance(value, (list, set, deque)):
            return [], [_Held(value)], list(value)
        if type(value) is np.ndarray:
            return [], [_HeldBytes(value)] if value.size <= _LARGEST_ARRAY else [], []
        if isinstance(value, types.FunctionType):
            return [], [], []
        state, names = getattr(value, "__dict__", None), _slots(value)
        containers = [state] if isinstance(state, dict) else []
        others: list[_Held] = [_HeldAttributes(value, names)] if names else []
        items = [item for each in containers for item in each.values()]
        return containers, others, [*items, *(others[0].items if others else ()), type(value)]

    def unchanged(self) -> bool:
        same_others = all(each.unchanged() for each in self._others)
        return same_others and _engine.unchanged(self._containers, self._addresses)

    def restore(self) -> None:
        for held in self._others:
            if not held.unchanged():
                held.restore()
        for container, copy in zip(self._containers, self._copies, strict=True):
            if type(container) is list:
                container[:] = copy
            elif not _engine.unchanged([container], _addresses(copy)):
                container.clear()
                container.update(copy)
