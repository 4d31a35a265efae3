"""Noticing changes to all that a trace has read: the model, globals, closures and what they hold.

Reading is told by name. Whenever the model is about to run a line that names an attribute, that
attribute is watched on every object that is watched already.
"""

from __future__ import annotations

import enum
import functools
import gc
import itertools
import types
from array import array
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from voxen import _engine
from voxen._graph.purity import draws, is_inert, is_pure, is_trusted

_MOST_ITEMS = 10_000  # Of one container.
_MOST_BYTES = 1 << 20  # Of one array.
_DEPTH = 3  # To which everything is watched, once the model computes an attribute's name.
_TABLES = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_OWN = frozenset(vars(nn.Module())) - {"training"}
_VALUES = (type(None), bool, int, float, complex, str, bytes, range, enum.Enum, np.generic)
_VIEWS: Any = (types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_UNSET = object()


class Unguardable(Exception):
    """The model reads something whose changes cannot be seen."""


def cell_name(name: str) -> str:
    """Keeps the variables of closures apart from attributes."""
    return f"<{name}>"


def _contents(container: Any) -> Any:
    """In the order in which the extension sees them, which an OrderedDict may not present."""
    return container.copy() if type(container) is list else dict(dict.items(container))


def _addresses(contents: Any) -> bytes:
    items = contents if type(contents) is list else itertools.chain(*contents.items())
    return array("Q", map(id, items)).tobytes()


class _Held:
    """A container other than a dictionary or a list, as it was. Its items count by identity."""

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


class _HeldOrder(_Held):
    def restore(self) -> None:
        for key in self.items:
            if key in self.holder:
                self.holder.move_to_end(key)


class _HeldBytes(_Held):
    def read(self) -> Any:
        return self.holder.shape, self.holder.tobytes()

    def unchanged(self) -> bool:
        return bool(self.read() == self.items)

    def restore(self) -> None:
        self.holder.flat = np.frombuffer(self.items[1], self.holder.dtype)


def _triples(flat: list[Any]) -> Iterable[tuple[Any, Any, Any]]:
    return zip(flat[::3], flat[1::3], flat[2::3], strict=True)


class Watch:
    """What the model reads must be guardable. What a library may read is watched if it can be."""

    def __init__(self, model: nn.Module, code: Iterable[Any] = (), once: bool = False) -> None:
        self.once = once  # The trace is a snapshot, for which only random numbers are a fault.
        self.objects: dict[int, Any] = {}  # All that is watched and may change, by address.
        self.settings: dict[Any, Any] = {
            torch.get_default_dtype: None
        }  # Getters, and their values.
        self._root = model
        self._modules: list[Any] = []  # The namespaces of those that are not a library's.
        self._entries: list[Any] = []  # Mapping, key and value in turn. The key None is the size.
        self._attributes: list[Any] = []  # Object, name and value in turn.
        self._containers: list[Any] = []  # Dictionaries and lists, which are compared whole.
        self._copies: list[Any] = []
        self._addresses: bytes | None = None
        self._others: list[_Held] = []
        self._absent: list[tuple[Any, set[str]]] = []  # Names that those modules lacked.
        self._namespaces: list[tuple[Any, Any, set[Any]]] = []  # Owner, mapping, first keys.
        self._names = {"forward": False, "training": False}  # True if the model itself read it.
        self._holders: defaultdict[str, list[tuple[Any, str, bool, int]]] = defaultdict(list)
        self._taken: dict[tuple[int, str], bool] = {}
        self._strictly: set[int] = set()
        self._reads_any_name = False
        for root in (model, *code):
            self._visit(root, True, 0)

    # What the model does

    def read_names(self, names: Iterable[str], by_model: bool) -> None:
        for name in names:
            if name not in self._names or (by_model and not self._names[name]):
                self._names[name] = by_model
                for holder in list(self._holders.get(name, ())):
                    self._take(*holder[:3], by_model, 0)

    def read_global(self, scope: dict[str, Any], name: str, by_model: bool) -> None:
        if name in scope:
            self._take(scope, name, False, by_model, 0)

    def read_module(self, module: types.ModuleType) -> None:
        self._visit(module, True, 0)

    def read_any_name(self) -> None:
        if not self._reads_any_name:
            self._reads_any_name = True
            for holder, key, is_attribute, depth in [
                h for hs in self._holders.values() for h in hs
            ]:
                self._take_unnamed(holder, key, is_attribute, depth)

    # Finding what to watch

    def _take(self, holder: Any, key: str, is_attribute: bool, is_strict: bool, depth: int) -> None:
        mark = id(holder), key
        if mark in self._taken and (self._taken[mark] or not is_strict):
            return
        try:
            value = getattr(holder, key) if is_attribute else holder[key]
        except (AttributeError, KeyError, ValueError):
            return
        if mark not in self._taken:
            (self._attributes if is_attribute else self._entries).extend((holder, key, value))
        self._taken[mark] = is_strict
        self._visit(value, is_strict, depth)

    def _take_unnamed(self, holder: Any, key: str, is_attribute: bool, depth: int) -> None:
        if 0 <= depth < _DEPTH and not key.startswith("__"):
            self._take(holder, key, is_attribute, False, depth + 1)

    def _offer(self, name: str, holder: Any, key: str, is_attribute: bool, depth: int) -> None:
        """Watches it once that name is read. A negative depth says that nothing else will do."""
        self._holders[name].append((holder, key, is_attribute, depth))
        if name in self._names:
            self._take(holder, key, is_attribute, self._names[name], 0)
        elif self._reads_any_name:
            self._take_unnamed(holder, key, is_attribute, depth)

    def _offer_namespace(self, owner: Any, mapping: Any, depth: int, skipped: Any = ()) -> None:
        if depth >= 0 and not isinstance(owner, types.ModuleType):
            self._entries += mapping, None, len(mapping)
            self._namespaces.append((owner, mapping, set(mapping)))
        for name in list(mapping):
            if type(name) is str and name not in skipped:
                self._offer(name, mapping, name, False, depth)

    def _hold(self, container: Any) -> None:
        self._containers.append(container)
        self._copies.append(_contents(container))

    def _visit(self, value: Any, is_strict: bool, depth: int) -> None:
        kind = type(value)
        if kind is str and is_strict and "." in value:  # It may be a path of attributes.
            self.read_names(value.split("."), False)
        if issubclass(kind, _VALUES) or id(value) in self._strictly:
            return
        is_new = id(value) not in self.objects
        if not (is_new or is_strict):
            return
        self.objects[id(value)] = value
        if is_strict:
            self._strictly.add(id(value))
        items = self._items_of(value, is_new, depth)
        if (
            items is None
            and is_strict
            and (draws(value) or hasattr(kind, "cache_clear") or not self.once)
        ):
            name = getattr(value, "__qualname__", f"an object of type {kind.__name__}")
            raise Unguardable(
                "it draws random numbers outside PyTorch"
                if draws(value)
                else f"it uses {name}, which may change unseen"
            )
        for item in items or ():
            self._visit(item, is_strict, depth)

    def _items_of(self, value: Any, is_new: bool, depth: int) -> Iterable[Any] | None:
        """Watches a new object. Gives what is read with it, or None if it is unguardable."""
        kind = type(value)
        if issubclass(kind, Tensor):
            if is_new:
                self._offer_namespace(value, vars(value), depth)
            return ()
        if kind in _VIEWS:
            return gc.get_referents(value)
        if hasattr(kind, "cache_clear"):  # What it holds may change, and must be no stand-in.
            return () if is_trusted(str(value.__module__)) else None
        if issubclass(kind, (type, types.ModuleType)):
            return self._code_items(value, is_new, depth)
        if issubclass(kind, np.ndarray):
            is_small = value.nbytes <= _MOST_BYTES and not value.dtype.hasobject
            self._others += [_HeldBytes(value)] if is_new and is_small else []
            return () if is_small else None
        if kind is types.FunctionType:
            return self._function_items(value, is_new)
        if kind is types.BuiltinFunctionType:
            return [value.__self__] if is_pure(value) else None
        if kind is types.MethodType or kind is functools.partial:
            return [
                getattr(value, name, None)
                for name in ("__self__", "__func__", "func", "args", "keywords")
            ]
        if kind in (property, staticmethod, classmethod):
            return [getattr(value, name, None) for name in ("fget", "__func__")]
        if is_new:
            self._offer_attributes(value, depth)
        if issubclass(kind, nn.Module):
            return [
                kind,
                *(item for name in _TABLES for item in vars(value).get(name, {}).values()),
            ]
        if issubclass(kind, (dict, list, tuple, set, frozenset, deque)):
            return self._container_items(value, is_new)
        return [kind] if is_inert(kind) else None

    def _offer_attributes(self, value: Any, depth: int) -> None:
        kind = type(value)
        if kind is types.SimpleNamespace:  # Its comparison and its text read all of it.
            self._hold(vars(value))
        if issubclass(kind, nn.Module):
            self._attributes += value, "__class__", kind
            state = vars(value)
            for name in (
                _TABLES if value is self._root else _TABLES + _HOOKS
            ):  # Its own run outside.
                self._hold(state[name])
            self._offer_namespace(value, state, 0, _OWN)
        elif any("__dict__" in vars(base) for base in kind.__mro__):
            self._offer_namespace(value, object.__getattribute__(value, "__dict__"), depth)
        for base in kind.__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if type(member) is types.MemberDescriptorType:
                    self._offer(name, value, name, True, depth)

    def _container_items(self, value: Any, is_new: bool) -> Iterable[Any] | None:
        if len(value) > _MOST_ITEMS:
            return None
        is_dictionary = isinstance(value, dict)
        if is_new and (is_dictionary or type(value) is list):
            self._hold(value)
        elif is_new and not isinstance(value, (tuple, frozenset)):
            self._others.append(_Held(value))
        if is_new and isinstance(value, OrderedDict) and len(value) > 1:
            self._others.append(_HeldOrder(value))
        return [type(value), *(dict.values(value) if is_dictionary else value)]

    def _code_items(self, value: Any, is_new: bool, depth: int) -> Iterable[Any]:
        is_class = isinstance(value, type)
        home = str(getattr(value, "__module__" if is_class else "__name__", ""))
        if is_new and home != "builtins":
            is_ours = not is_class and home.partition(".")[0] == "voxen"
            caches = [name for name in vars(value) if name.startswith("_")] if is_ours else ()
            self._offer_namespace(value, vars(value), -1 if is_trusted(home) else depth, caches)
            self._modules += [] if is_class or is_trusted(home) else [vars(value)]
        return value.__bases__ if is_class else ()

    def _function_items(self, function: types.FunctionType, is_new: bool) -> Iterable[Any]:
        is_own = not is_trusted(str(function.__globals__.get("__name__")))
        if is_new:
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            ):
                self._offer(cell_name(name), cell, "cell_contents", True, -1)
        if not is_own:
            return ()
        if is_new:
            self._offer_namespace(function, vars(function), -1)
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                self._attributes += function, name, getattr(function, name)
            self._hold(function.__kwdefaults__ or {})
        return *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()

    # Afterwards

    def seal(self) -> None:
        """Ends the search, and gives back the memory that only it needed."""
        self._addresses = b"".join(map(_addresses, self._copies))
        self._absent = [(each.keys(), self._names.keys() - each.keys()) for each in self._modules]
        for getter in list(self.settings):
            try:
                self.settings[getter] = getter()
            except (TypeError, RuntimeError):  # It takes arguments.
                del self.settings[getter]
        self._holders.clear()
        self._taken.clear()

    def unchanged(self) -> bool:
        return (
            _engine.still_hold(self._entries, self._attributes)
            and _engine.unchanged(self._containers, self._addresses)
            and all(each.unchanged() for each in self._others)
            and all(names.isdisjoint(absent) for names, absent in self._absent)
            and all(getter() == value for getter, value in self.settings.items())
        )

    def restore(self) -> None:
        """Undoes what the model changed while it was traced."""
        owners = {id(mapping): owner for owner, mapping, _ in self._namespaces}
        for owner, mapping, keys in self._namespaces:
            for name in mapping.keys() - keys:
                delattr(owner, name) if isinstance(owner, type) else mapping.pop(name)
        for mapping, key, value in _triples(self._entries):
            if key is not None and mapping.get(key, _UNSET) is not value:
                if isinstance(mapping, dict):
                    mapping[key] = value
                elif id(mapping) in owners:
                    setattr(owners[id(mapping)], key, value)
        for holder, name, value in _triples(self._attributes):
            if getattr(holder, name, _UNSET) is not value:
                object.__setattr__(holder, name, value)
        for held in self._others:
            if not held.unchanged():
                held.restore()
        for container, copy in zip(self._containers, self._copies, strict=True):
            if type(container) is list:
                container[:] = copy
            elif not _engine.unchanged([container], _addresses(copy)):
                container.clear()
                container.update(copy)
