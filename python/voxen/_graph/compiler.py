"""voxen.compile: running each call from a trace that fits it, or else eagerly with a warning."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import torch
from torch import nn

from voxen._core.norms import is_distributed
from voxen._core.runtime import GLOBAL_HOOKS, eager, is_transformed
from voxen._core.symbols import TraceError
from voxen._graph import freezing, twins
from voxen._graph.arguments import Arguments
from voxen._graph.recording import ambient
from voxen._graph.torch_calls import active_recording
from voxen._graph.trace import TRACING, Trace
from voxen._graph.watch import Watch

M = TypeVar("M", bound=nn.Module)

MOST_TRACES = 8  # That one module keeps, for modes, types and kinds of arguments.
MOST_MISSES = 16  # Calls in a row that need a new trace, after which a module stays eager.
LEAST_MODULES = 3  # A submodule with fewer gains nothing from a graph of its own.

_CALLER = 7  # The stack level of whoever called the module.


@dataclass
class Options:
    """What a model shares with those of its submodules that are compiled by themselves."""

    strict: bool
    freeze: bool
    reported: set[str] = field(default_factory=set)


@dataclass
class _Attempt:
    signature: Any
    watch: Watch
    trace: Trace | None = None
    failure: str = ""


def _is_worth_compiling(module: nn.Module) -> bool:
    homes = [kind.__module__ for each in module.modules() for kind in type(each).__mro__]
    is_sparse = any(home.startswith(("voxen.minkowski", "voxen.spconv")) for home in homes)
    return is_sparse and len(list(module.modules())) >= LEAST_MODULES


class Compiler:
    """Runs one module's forward()."""

    def __init__(self, module: nn.Module, name: str, options: Options) -> None:
        self.module, self.name, self.options = module, name, options
        self._attempts: list[_Attempt] = []
        self._misses = 0
        self._children: dict[str, tuple[Any, Any]] = {}
        self._state: list[torch.Tensor] = []

    def rebuilt(self) -> tuple[Any, ...]:
        """For pickling and copying."""
        return _compile, (self.module, self.options.strict, self.options.freeze)

    def child(self, name: str) -> Any:
        """What the module sees as that child while it runs eagerly."""
        real = self.module._modules[name]
        if name not in self._children or self._children[name][0] is not real:
            seen = real
            if real is not None and twins.can_have_twin(real) and _is_worth_compiling(real):
                seen = twins.view(Compiler(real, f"{self.name}.{name}", self.options))
            self._children[name] = real, seen
        return self._children[name][1]

    def _find(self, arguments: Arguments) -> _Attempt:
        signature = (
            arguments.signature,
            self.module.training,
            ambient(),
            any(GLOBAL_HOOKS),
            is_distributed(),
        )
        if attempt := self._fitting(signature):
            return attempt
        with TRACING:  # The thread that held it may have made the trace.
            return self._fitting(signature) or self._attempt(signature, arguments)

    def _fitting(self, signature: Any) -> _Attempt | None:
        for attempt in self._attempts:
            if attempt.signature == signature and attempt.watch.unchanged():
                try:
                    if attempt.trace is not None:
                        attempt.trace.program.bind()
                except TraceError:  # The parameters were converted or moved.
                    self._attempts = [each for each in self._attempts if each is not attempt]
                    break
                self._misses = 0
                return attempt
        return None

    def _attempt(self, signature: Any, arguments: Arguments) -> _Attempt:
        self._misses += 1
        # A failed attempt may hold tensors that the eager model has stored in its attributes.
        self._attempts = [a for a in self._attempts if a.trace or a.signature != signature]
        if self._misses > MOST_MISSES:
            raise TraceError("its attributes or the constants among its arguments keep changing")
        attempt = _Attempt(signature, Watch(self.module, arguments.classes))
        try:
            attempt.trace = Trace(self.module, arguments, attempt.watch)
        except TraceError as error:
            attempt.failure = str(error)
        self._attempts = [attempt, *self._attempts[: MOST_TRACES - 1]]
        self._state = [*self.module.parameters(), *self.module.buffers()]
        return attempt

    @eager
    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if active_recording() is not None:  # It becomes part of a larger graph.
            return self.module.forward(*args, **kwargs)
        try:
            if is_transformed():
                raise TraceError("it runs under checkpointing, saved-tensor hooks or torch.func")
            arguments = Arguments(args, kwargs)
            attempt = self._find(arguments)
            trace = attempt.trace
            if trace is None:
                raise TraceError(attempt.failure)
            inputs = trace.feed(arguments)
        except TraceError as error:
            reason = str(error)
        else:
            if self.options.freeze and not trace.batch_statistics:
                freezing.refresh(trace.program, trace.dtype, self._state)
            return trace.run(arguments, inputs)
        return self._run_eagerly(args, kwargs, reason)

    def _run_eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
        if self.options.strict:
            raise TraceError(f"{self.name} cannot be compiled: {reason}")
        # A submodule that fails for the same cause is named in this message already.
        cause = reason.rpartition("\n")[2].partition(", in its submodule")[0]
        if cause not in self.options.reported:
            self.options.reported.add(cause)
            message = f"voxen.compile leaves {self.name} eager, and compiles its submodules"
            warnings.warn(f"{message} where it can: {reason}", stacklevel=_CALLER)
        return type(self.module).forward(twins.view(self), *args, **kwargs)


def _compile(model: nn.Module, strict: bool, freeze: bool) -> nn.Module:
    return twins.compiled(Compiler(model, type(model).__name__, Options(strict, freeze)))


def compile(model: M, *, strict: bool = False, freeze: bool = False) -> M:
    """A module of the same class, and with the same state, that runs in the engine's graph.

    What the graph cannot express stays eager with a warning, or with `strict` raises TraceError.
    `freeze` keeps weights packed between calls without gradients. It notices optimiser steps and
    load_state_dict(), but not other writes through `.data`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    model = cast(M, twins.original(model))
    if not twins.can_have_twin(model):
        raise TypeError("the model's forward was replaced on the instance; compile it before that")
    return cast(M, _compile(model, strict, freeze))
