"""What flows through a model in place of features while voxen._graph records it."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])


class TraceError(RuntimeError):
    """A model does something that the engine's graph cannot express."""

    __module__ = "voxen"


class Symbol(torch.Tensor):
    """A matrix of which only the width, the type and the device are known."""

    recording: Any
    value: int | None  # Its node. None for what no operator can read, such as coordinates.
    place: Any  # The map that its rows are on, if that is known.
    facts: tuple[int, torch.dtype, torch.device]
    argument: tuple[Any, ...]  # For a plain tensor: its number among the arguments, and its casts.
    extent: tuple[int, ...]  # For indices: the bounds that they are known to be within.

    @classmethod
    def make(
        cls, recording: Any, value: int | None, place: Any, channels: int, dtype: Any, device: Any
    ) -> Any:
        with torch._C.DisableTorchFunction():
            blank = torch.empty((0, channels), dtype=dtype, device="meta")
            symbol: Any = torch.Tensor._make_subclass(cls, blank)
        symbol.recording, symbol.value, symbol.place = recording, value, place
        symbol.facts = channels, dtype, device
        return symbol

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise TraceError(
            "this stand-in for features was stored while voxen.compile traced the model, and has "
            "no values; return features from forward() instead of storing them"
        )

    @property
    def channels(self) -> int:
        return self.facts[0]

    @property
    def shape(self) -> Any:  # type: ignore[override]
        return self.recording.rows_of(self), self.channels

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self.facts[1]

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.facts[2]

    @property
    def is_cuda(self) -> bool:  # type: ignore[override]
        return self.device.type == "cuda"

    def size(self, dim: Any = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"<traced features with {self.channels} channels>"


class Column(Symbol):
    """One number or truth value for each row, on its way to becoming a mask. Layers refuse it."""

    base: Symbol  # Features of one channel, of which it is a view. Truth values are 0 and 1.
    is_flat: bool  # Whether it has lost the axis of the channels.

    @staticmethod
    def of(base: Symbol, dtype: torch.dtype, is_flat: bool) -> "Column":
        column = Column.make(base.recording, None, base.place, 1, dtype, base.device)
        column.base, column.is_flat = base, is_flat
        return column

    @property
    def shape(self) -> NoReturn:  # type: ignore[override]
        raise self.recording.refusal("it looks at the shape of a mask")


def recordable(function: F) -> F:
    """Given a symbol, the operator calls the recording's method of the same name instead."""
    name = function.__name__

    @functools.wraps(function)
    def call(features: Any, *rest: Any) -> Any:
        if type(features) is Symbol:
            return getattr(features.recording, name)(features, *rest)
        return function(features, *rest)

    return cast(F, call)
