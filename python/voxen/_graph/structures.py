"""Taking containers and front ends' tensors apart, and putting them together again."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from voxen._graph.tensors import Shape

Parts = dict[Any, Any]


class Adapter:
    """Says what the objects of a class consist of. A front end registers one for each of its own.

    Parts may be tensors, numbers, maps, managers, constants and other such objects.
    """

    is_cache = False  # Whether it only holds a front end's maps, and so no result of a model.

    def take_apart(self, value: Any) -> Parts:
        raise NotImplementedError

    def fill(self, value: Any, parts: Parts) -> None:
        """Replaces all that the object holds. It may be new and not initialised."""
        raise NotImplementedError

    def build(self, kind: Any, parts: Parts) -> Any:
        value = object.__new__(kind)
        self.fill(value, parts)
        return value

    def prepare(self, value: Any) -> None:
        """Is called for each argument before it is taken apart."""

    def rows(self, value: Any) -> tuple[Any, Any] | None:
        """A sparse tensor's features, and the map or field that they are on."""
        return None

    def sites(self, value: Any) -> Any:
        """The map of a sparse tensor's coordinates, or None if they were set and have none yet."""
        return (self.rows(value) or (None, None))[1]

    def spatial_shape(self, value: Any) -> Any:
        """A sparse tensor's size on each axis, if it has one."""
        return None

    def construct(self, recording: Any, value: Any, *arguments: Any) -> None:
        """Completes a constructor that has called Recording.construct()."""
        raise NotImplementedError


class Attributes(Adapter):
    """For objects that are nothing but their attributes."""

    def take_apart(self, value: Any) -> Parts:
        return vars(value)

    def fill(self, value: Any, parts: Parts) -> None:
        vars(value).clear()
        vars(value).update(parts)


class _Namespaces(Attributes):
    def build(self, kind: Any, parts: Parts) -> Any:
        return kind(**parts)


class _Slots(Adapter):
    def take_apart(self, value: Any) -> Parts:
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    def fill(self, value: Any, parts: Parts) -> None:
        for name, part in parts.items():
            object.__setattr__(value, name, part)


class _Tuples(Adapter):
    def take_apart(self, value: Any) -> Parts:
        return dict(enumerate(value))

    def build(self, kind: Any, parts: Parts) -> Any:
        if hasattr(kind, "_make"):
            return tuple.__new__(kind, parts.values())
        return (torch.Size if kind is Shape else kind)(tuple(parts.values()))


class _Lists(_Tuples):
    def fill(self, value: Any, parts: Parts) -> None:
        value[:] = parts.values()


class _Dictionaries(Adapter):
    def take_apart(self, value: Any) -> Parts:
        return value

    def fill(self, value: Any, parts: Parts) -> None:
        value.clear()
        value.update(parts)

    def build(self, kind: Any, parts: Parts) -> Any:
        return parts


class _OwnDictionaries(Adapter):
    """Subclasses, such as addict's, whose own methods are passed by."""

    def __init__(self, base: Any) -> None:
        self._base = base

    def take_apart(self, value: Any) -> Parts:
        items = {(True, key): item for key, item in self._base.items(value)}
        return items | {(False, name): item for name, item in vars(value).items()}

    def fill(self, value: Any, parts: Parts) -> None:
        self._base.clear(value)
        vars(value).clear()
        for (is_item, key), part in parts.items():
            if is_item:
                self._base.__setitem__(value, key, part)
            else:
                vars(value)[key] = part

    def build(self, kind: Any, parts: Parts) -> Any:
        value = self._base.__new__(kind)
        self.fill(value, parts)
        return value


_adapters: dict[type, Adapter] = {}
_constants: set[type] = {
    *(type(None), bool, int, float, complex, str, bytes, range, object, types.EllipsisType),
    *(torch.dtype, torch.device, torch.Size, torch.layout, torch.memory_format),
}


def register(kind: type, adapter: Adapter) -> None:
    """For the class and its subclasses."""
    _adapters[kind] = adapter
    adapter_for.cache_clear()


def register_constant(kind: type) -> None:
    """Its objects never change, and a trace holds for all that are equal."""
    _constants.add(kind)


def is_front_end(kind: type) -> bool:
    """Whether the class, or one of its bases, is from a package that has registered."""
    packages = tuple({each.__module__.rpartition(".")[0] + "." for each in _adapters})
    return any(str(base.__module__).startswith(packages) for base in kind.__mro__)


def _find_adapter(kind: Any) -> Adapter | None:
    for base in kind.__mro__:
        if base in _adapters:
            return _adapters[base]
    has_attributes = kind.__dictoffset__ != 0
    if issubclass(kind, tuple):
        is_known = kind is Shape or hasattr(kind, "_make") or hasattr(kind, "n_fields")
        return _Tuples() if kind is tuple or is_known else None
    if issubclass(kind, dict) and has_attributes and not hasattr(kind, "default_factory"):
        return _OwnDictionaries(OrderedDict if issubclass(kind, OrderedDict) else dict)
    if not issubclass(kind, torch.nn.Module) and dataclasses.is_dataclass(kind):
        return Attributes() if has_attributes else _Slots()
    return {list: _Lists(), dict: _Dictionaries(), types.SimpleNamespace: _Namespaces()}.get(kind)


adapter_for: Any = functools.lru_cache(maxsize=1024)(_find_adapter)


@functools.lru_cache(maxsize=1024, typed=True)
def _builder(kind: Any, *names: Any) -> Callable[..., Any]:
    if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):  # The most frequent.
        return lambda *parts: tuple.__new__(kind, parts)
    build = adapter_for(kind).build
    return lambda *parts: build(kind, dict(zip(names, parts, strict=True)))


builder: Any = _builder  # A function from the parts with these names to an object of the class.


def is_constant(value: Any) -> bool:
    """Whether a trace may hold it: a plain value, or a choice that is told by `is`."""
    kind = type(value)
    if kind in _constants:
        return True
    if kind is types.FunctionType:
        return value.__closure__ is None
    if kind is types.BuiltinFunctionType:
        return isinstance(value.__self__, (types.NoneType, types.ModuleType))
    return issubclass(kind, (enum.Enum, type, np.generic))
