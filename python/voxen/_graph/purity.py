"""Which code and which objects a trace may take as giving the same answer every time."""

import collections
import re
import time
import types
from typing import Any

import numpy as np
import torch

# Libraries whose Python code reads nothing but its arguments, or state that a trace knows of.
_TRUSTED = frozenset(
    (
        *(
            "torch",
            "voxen",
            "numpy",
            "abc",
            "collections",
            "_collections_abc",
            "contextlib",
            "copy",
        ),
        *("copyreg", "dataclasses", "enum", "functools", "importlib", "_frozen_importlib"),
        *("_frozen_importlib_external", "inspect", "numbers", "operator", "re", "types", "typing"),
        *("typing_extensions", "warnings", "weakref", "_weakrefset"),
    )
)
# Their parts that reach beyond the call.
_OUTWARD = (
    *("numpy.random", "torch.random", "torch.cuda.random", "torch.cuda.streams"),
    *("torch.distributed", "torch.serialization", "numpy.lib._npyio", "numpy.lib.npyio"),
)
_HARMLESS = frozenset(("is_available", "is_initialized", "get_rank", "get_world_size"))

_PURE_MODULES = frozenset(
    (
        *("builtins", "math", "cmath", "itertools", "operator", "_operator", "functools"),
        *("_functools", "collections", "_collections", "_abc", "_bisect", "_heapq", "re", "_sre"),
        *("types", "typing", "_typing", "_warnings", "torch", "numpy", "voxen"),
    )
)
_IMPURE_NAMES = frozenset(
    (
        *("print", "input", "open", "exec", "eval", "id", "globals", "breakpoint"),
        *("manual_seed", "seed", "set_state", "get_state", "fromfile", "tofile"),
    )
)
_PLAIN_RECEIVERS = (
    *(str, bytes, int, float, tuple, list, dict, set, frozenset, range, slice, collections.deque),
    *(re.Pattern, re.Match, np.ndarray, np.generic, np.ufunc, torch.Tensor, types.MappingProxyType),
)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # Bits of a class's __flags__.


def is_trusted(module: str) -> bool:
    return module.partition(".")[0] in _TRUSTED


def reaches_outward(module: str, function: str) -> bool:
    return module.startswith(_OUTWARD) and function not in _HARMLESS


def _is_pure_module(module: Any) -> bool:
    return str(module).partition(".")[0] in _PURE_MODULES and not str(module).startswith(_OUTWARD)


def is_pure(function: Any) -> bool:
    """For a function that is written in C."""
    receiver = getattr(function, "__self__", None)
    if function.__name__ in _IMPURE_NAMES:
        return False
    if receiver is None or isinstance(receiver, types.ModuleType):
        return function is time.sleep or _is_pure_module(function.__module__ or "builtins")
    if issubclass(type(receiver), _PLAIN_RECEIVERS) or function.__qualname__.startswith("object."):
        return True
    kind = receiver if issubclass(type(receiver), type) else type(receiver)
    return _is_pure_module(function.__module__ or kind.__module__)


def is_setting(function: Any) -> bool:
    """Whether a function in C may be one that tells one of PyTorch's global settings."""
    return str(function.__module__) in ("torch", "torch._C") and function.__name__.lstrip(
        "_"
    ).startswith(("get_", "is_"))


def is_inert(kind: type) -> bool:
    """Whether such an object has no state but its attributes."""
    for base in kind.__mro__:
        is_python = base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        if is_python and (base.__dictoffset__ or "__slots__" in vars(base)):
            continue
        is_stateful = "__next__" in vars(base) or base in (bytearray, memoryview)
        is_group = base.__module__ == "torch.distributed.distributed_c10d"
        if is_stateful or not (_is_pure_module(base.__module__) or is_group):
            return False
    return True


def draws(value: Any) -> bool:
    """Whether it is a generator of random numbers, or one of its methods."""
    receiver = getattr(value, "__self__", value) if callable(value) else value
    return "random" in type(receiver).__module__
