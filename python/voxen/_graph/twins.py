"""Modules that share their whole state with another, but whose forward() calls a compiler."""

import functools
from typing import Any

from torch import nn


def _subclass(kind: type[Any], **members: Any) -> type[Any]:
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._voxen(args, kwargs)

    members.update(
        __slots__=("_voxen",),
        __module__=kind.__module__,
        # Slices of a container are built with the class of the whole.
        __new__=lambda _, *args, **kwargs: kind(*args, **kwargs),
        __reduce_ex__=lambda self, _: self._voxen.rebuilt(),
        _replicate_for_data_parallel=lambda self: original(self)._replicate_for_data_parallel(),
        forward=functools.wraps(kind.forward)(forward),
    )
    metaclass: Any = type(kind)
    return metaclass(kind.__name__, (kind,), members)


@functools.cache
def _compiled_class(kind: Any) -> type[Any]:
    return _subclass(kind)


@functools.cache
def _view_class(kind: Any) -> type[Any]:
    def children(self: Any) -> dict[str, Any]:
        return {name: self._voxen.child(name) for name in vars(self)["_modules"]}

    def look_up(self: Any, name: str) -> Any:
        if name in vars(self)["_modules"]:
            return self._voxen.child(name)
        return kind.__getattr__(self, name)

    return _subclass(kind, _modules=property(children), __getattr__=look_up)


def _twin(kind: type[Any], compiler: Any) -> Any:
    twin = object.__new__(kind)
    object.__setattr__(twin, "__dict__", vars(compiler.module))
    object.__setattr__(twin, "_voxen", compiler)
    return twin


def compiled(compiler: Any) -> Any:
    kind: Any = type(compiler.module)
    return _twin(_compiled_class(kind), compiler)


def view(compiler: Any) -> Any:
    """A twin that sees compiled twins in place of its children."""
    kind: Any = type(compiler.module)
    return _twin(_view_class(kind), compiler)


def original(module: Any) -> nn.Module:
    return module._voxen.module if hasattr(type(module), "_voxen") else module


def can_have_twin(module: nn.Module) -> bool:
    return "forward" not in vars(module) and not hasattr(type(module), "_voxen")
