"""Lets PyTorch's tools, such as DistributedDataParallel and FSDP, see into a sparse tensor.

Some of them look into dataclasses and others into pytree nodes, so it poses as both. Three parts of
PyTorch look into neither, and are wrapped here for the classes that register.
"""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree
from torch.utils.checkpoint import CheckpointFunction
from torch.utils.hooks import BackwardHook


@dataclasses.dataclass(repr=False)
class _Fields:
    _voxen_features: Any
    _voxen_rest: Any


class _Rest:
    """A tensor's class and attributes, but for its features."""

    def __init__(self, tensor: Any) -> None:
        self.kind, self._parts = type(tensor), {**vars(tensor), tensor._voxen_attribute: None}

    def fill(self, tensor: Any, features: Any) -> Any:
        vars(tensor).update(self._parts)
        vars(tensor)[tensor._voxen_attribute] = features
        return tensor

    def build(self, features: Any) -> Any:
        return self.fill(object.__new__(self.kind), features)

    def __eq__(self, other: object) -> bool:
        """tree_map() takes tensors of one class for the same structure."""
        return isinstance(other, _Rest) and self.kind is other.kind

    def __hash__(self) -> int:
        return hash(self.kind)


def _taking_fields(initialize: Any) -> Any:
    """dataclasses.replace() calls the constructor with the fields."""

    @functools.wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if "_voxen_rest" in kwargs:
            kwargs["_voxen_rest"].fill(self, kwargs["_voxen_features"])
        else:
            initialize(self, *args, **kwargs)

    return __init__


class Container:
    """The base of front ends' tensors. `features` names the attribute that holds those."""

    _voxen_attribute: str
    __dataclass_fields__ = _Fields.__dataclass_fields__
    __dataclass_params__ = vars(_Fields)["__dataclass_params__"]
    _voxen_features = property(
        lambda self: vars(self)[self._voxen_attribute],
        lambda self, features: setattr(self, self._voxen_attribute, features),
    )
    _voxen_rest = property(_Rest, lambda *_: None)  # Lightning sets each field of a copy.

    def __init_subclass__(cls, features: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        if features:
            cls._voxen_attribute = features
        if "__init__" in vars(cls):
            cls.__init__ = _taking_fields(vars(cls)["__init__"])  # type: ignore[method-assign]
        _register_node(
            cls,
            lambda tensor: ([tensor._voxen_features], _Rest(tensor)),
            lambda leaves, rest: rest.build(*leaves),
        )


_register_node = getattr(_pytree, "register_pytree_node", None) or _pytree._register_pytree_node


def allow_loading(*kinds: Any) -> None:
    """For torch.load(weights_only=True). Unpickling these must run no code that a file chooses."""
    if hasattr(torch.serialization, "add_safe_globals"):
        torch.serialization.add_safe_globals(list(kinds))


def _unwrap(values: Sequence[Any]) -> tuple[tuple[Any, ...], list[_Rest | None]]:
    plain = tuple(v._voxen_features if isinstance(v, Container) else v for v in values)
    return plain, [_Rest(v) if isinstance(v, Container) else None for v in values]


def _wrap(plain: Sequence[Any], rests: Sequence[_Rest | None]) -> tuple[Any, ...]:
    return tuple(rest.build(v) if rest else v for v, rest in zip(plain, rests, strict=True))


def _hook_features(hook_tensors: Any) -> Any:
    """A module's backward hooks get the gradients of its sparse tensors' features."""

    @functools.wraps(hook_tensors)
    def call(self: Any, function: Any, values: Any) -> Any:
        plain, rests = _unwrap(values)
        if type(values) is not tuple or not any(rests):
            return hook_tensors(self, function, values)
        hooked, indices = hook_tensors(self, function, plain)
        return values if indices is None else _wrap(hooked, rests), indices

    return call


def _checkpoint_features(apply: Any) -> Any:
    """A reentrant checkpoint would take sparse arguments and results for constants."""

    def call(function: Any, preserves_random_state: bool, *args: Any) -> Any:
        plain, rests = _unwrap(args)
        result_rests: list[_Rest | None] = []

        def run(*given: Any) -> Any:
            result = function(*_wrap(given, rests))
            unwrapped, result_rests[:] = _unwrap(result if type(result) is tuple else [result])
            return unwrapped if type(result) is tuple else unwrapped[0]

        result = apply(run, preserves_random_state, *plain)
        if not any(result_rests):
            return result
        return (
            _wrap(result, result_rests)
            if type(result) is tuple
            else _wrap([result], result_rests)[0]
        )

    return staticmethod(call)


def _keep_sparse(convert: Any) -> Any:
    """A norm that takes sparse tensors becomes the class that its `_synchronized` names."""

    @functools.wraps(convert)
    def call(cls: Any, module: Any, process_group: Any = None) -> Any:
        converted = convert(cls, module, process_group)
        if type(converted) is nn.SyncBatchNorm and hasattr(module, "_synchronized"):
            converted.__class__ = module._synchronized
        return converted

    return classmethod(call)


def _wrap_pytorch() -> None:
    hooks: Any = BackwardHook
    norm: Any = nn.SyncBatchNorm
    checkpoint: Any = CheckpointFunction
    checkpoint.apply = _checkpoint_features(checkpoint.apply)
    hooks._apply_on_tensors = _hook_features(hooks._apply_on_tensors)
    norm.convert_sync_batchnorm = _keep_sparse(norm.convert_sync_batchnorm.__func__)
    warnings.filterwarnings("ignore", r"For backward hooks to be called.*class 'voxen\.")


_wrap_pytorch()
