"""What flows through a model in place of tensors while voxen._graph records it.

Front ends need no more than this to be traceable: `deferred` for what must run on real values, and
`whole` for sizes.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])


class TraceError(RuntimeError):
    """A model does something that cannot be compiled or exported."""

    __module__ = "voxen"


class Symbol(torch.Tensor):
    """A tensor without values. The tracer's subclass says what is known of it."""

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise TraceError(
            "this stand-in for a tensor was stored while voxen.compile traced the model, and has "
            "no values; return tensors from forward() instead of storing them"
        )


class _Thread(threading.local):
    recording: Any = None  # Of the trace that the thread is running.


THREAD = _Thread()


def deferred(describe: Callable[..., Any], **options: bool) -> Callable[[F], F]:
    """Marks a function that needs real values, and changes nothing.

    A trace records the call, to be made on every run. It returns `describe(recording, step, *args)`
    meanwhile, which builds symbols for the result that `step` will have. The options are those of
    Recording.call().
    """

    def mark(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any) -> Any:
            recording = THREAD.recording
            if recording is None:
                return function(*args)
            return describe(recording, recording.call(function, *args, **options), *args)

        return cast(F, call)

    return mark


def whole(size: Any) -> int:
    """int(size), which a trace leaves open."""
    recording = THREAD.recording
    return int(size) if recording is None else recording.whole(size)


def needs_gradient(tensor: torch.Tensor) -> bool:
    """For a case that a graph cannot hold. A trace that cannot tell checks it in each run."""
    if not torch.is_grad_enabled():
        return False
    return (
        THREAD.recording.needs_gradient(tensor)
        if isinstance(tensor, Symbol)
        else tensor.requires_grad
    )


def is_empty(features: torch.Tensor) -> bool:
    """For a short cut that a trace need not take."""
    return not isinstance(features, Symbol) and features.shape[0] == 0
