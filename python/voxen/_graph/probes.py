"""What a call into PyTorch returns, as far as that can be told without data.

The call is made twice on fake tensors, with two different values for every size that is not known.
An axis that has the same length in both probes is taken as fixed.
"""

from __future__ import annotations

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from voxen._graph.numbers import PROBE_SIZES, is_number
from voxen._graph.tensors import Shapes, is_traced

_MOST_ELEMENTS = 1 << 24  # Of a real tensor in a probe.


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if kind is slice:
        return slice(*map_leaves(function, (value.start, value.stop, value.step)))
    if issubclass(kind, (list, tuple)):
        return (list if issubclass(kind, list) else tuple)(
            map_leaves(function, each) for each in value
        )
    return function(value)


def leaves_of(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def _storage(fake: Tensor) -> int:
    return fake.untyped_storage()._cdata


class _Spy(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.draws = False
        self.written: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.draws |= torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())
        for index, declared in enumerate(func._schema.arguments):
            if declared.alias_info is not None and declared.alias_info.is_write:
                given = args[index] if index < len(args) else (kwargs or {}).get(declared.name)
                self.written.update(_storage(e) for e in leaves_of(given) if isinstance(e, Tensor))
        return func(*args, **(kwargs or {}))


class Probed(NamedTuple):
    results: tuple[Any, Any]
    draws: bool = False  # Random numbers.
    writes: bool = False  # To an argument.


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Fake tensors log each failure, which here is no more than an answer."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


class Prober:
    """Its methods are called with PyTorch's function modes off."""

    def __init__(self) -> None:
        self._fake_mode: Any = None
        self._versions: Counter[int] = Counter()  # By the storage in the first probe.

    @property
    def _mode(self) -> Any:
        if self._fake_mode is None:  # The import takes a second, and most models need none of it.
            from torch._subclasses.fake_tensor import FakeTensorMode

            self._fake_mode = FakeTensorMode(allow_fallback_kernels=False)
        return self._fake_mode

    def _fake(self, shape: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
        with self._mode, torch.inference_mode(False):
            return torch.empty(shape, dtype=dtype, device=device)

    def fakes(self, shapes: Shapes, dtype: torch.dtype, device: torch.device) -> tuple[Any, ...]:
        return tuple(self._fake(shape, dtype, device) for shape in shapes)

    def _fakes_of(self, tensor: Any) -> tuple[Any, ...]:
        if not is_traced(tensor):
            return self.fakes((tensor.shape, tensor.shape), tensor.dtype, tensor.device)
        if tensor.fakes is None:
            tensor.fakes = self.fakes(tensor.shapes, tensor.dtype, tensor.device)
        return tensor.fakes

    def version_of(self, tensor: Any) -> int:
        """How often the tensor, or a view of it, was written to."""
        with torch._C.DisableTorchFunction():
            return 0 if tensor.fakes is None else self._versions[_storage(tensor.fakes[0])]

    def note_write(self, tensor: Any) -> None:
        self._versions[_storage(self._fakes_of(tensor)[0])] += 1

    def _stand_in(self, value: Any, index: int) -> Any:
        if isinstance(value, Tensor):
            return self._fakes_of(value)[index]
        return value.probes[index] if is_number(value) else value

    def run(self, function: Any, args: Any, kwargs: Any) -> Probed:
        """Raises what the function does."""
        from torch._subclasses import fake_tensor

        spy, results = _Spy(), []
        given = [map_leaves(lambda v, i=i: self._stand_in(v, i), (args, kwargs)) for i in (0, 1)]  # type: ignore[misc]
        try:
            for own_args, own_kwargs in given:
                with _quietly(), self._mode, spy, torch.no_grad():
                    results.append(function(*own_args, **own_kwargs))
        except (fake_tensor.DynamicOutputShapeException, fake_tensor.DataDependentOutputException):
            return Probed(self._run_on_data(function, given), spy.draws)
        own = {_storage(each) for each in leaves_of(given[0]) if isinstance(each, Tensor)}
        self._versions.update(own & spy.written)
        return Probed((results[0], results[1]), spy.draws, not own.isdisjoint(spy.written))

    def _run_on_data(self, function: Any, given: list[Any]) -> tuple[Any, Any]:
        """For a call whose shapes depend on values. Its first axis counts as one of those."""
        real = [_call_on_real(function, a, kw, fill) for fill, (a, kw) in enumerate(given, 1)]
        device = next((e.device for e in leaves_of(given[0]) if isinstance(e, Tensor)), "cpu")

        def faked(first: Any, second: Any) -> tuple[Any, Any]:
            if isinstance(first, (tuple, list)):
                parts = [faked(*pair) for pair in zip(first, second, strict=True)]
                return tuple(type(first)([part[index] for part in parts]) for index in (0, 1))  # type: ignore[return-value]
            if not isinstance(first, Tensor):
                return first, second
            pairs = zip(first.shape, second.shape, strict=True)
            axes = [(a, b) if axis and a == b else PROBE_SIZES for axis, (a, b) in enumerate(pairs)]
            shapes: Any = [tuple(axis[index] for axis in axes) for index in (0, 1)]
            return self.fakes(shapes, first.dtype, device)  # type: ignore[arg-type, return-value]

        return faked(*real)


def _call_on_real(function: Any, args: Any, kwargs: Any, fill: int) -> Any:
    def real(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if value.numel() > _MOST_ELEMENTS:
            raise RuntimeError("its result's shape depends on the values of a large tensor")
        return torch.full(value.shape, fill, dtype=value.dtype, device="cpu")

    args, kwargs = map_leaves(real, (args, kwargs))
    return function(*args, **kwargs)
