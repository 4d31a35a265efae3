"""voxen.compile: running each call from a trace that fits it, or else eagerly with a warning."""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from torch import nn

from voxen._core.norms import is_distributed, synchronized_norm
from voxen._core.observers import is_observed
from voxen._core.operator import layers_run
from voxen._core.runtime import GLOBAL_HOOKS, eager, is_transformed
from voxen._core.symbols import THREAD, TraceError
from voxen._graph import freezing, twins
from voxen._graph.ambient import Ambient
from voxen._graph.arguments import Arguments
from voxen._graph.blame import callers_level
from voxen._graph.program import is_graph
from voxen._graph.prologue import Body, Variables
from voxen._graph.structures import is_front_end
from voxen._graph.trace import TRACING, EarlyFailure, Trace, shares_state
from voxen._graph.watch import Unguardable, Watch

M = TypeVar("M", bound=nn.Module)

MOST_TRACES = 8  # That one module keeps, for modes, types and kinds of arguments.
MOST_MISSES = 16  # Traces that a module may use up. Each call that needs none gives back a part.
REFUND = 1 / 4
LEAST_MODULES = 3  # A submodule with fewer gains nothing from a graph of its own.

# Host time in nodes of an eager model, which a submodule's graphs must save more of than they cost.
_GRAPH_COST, _STEP_COST, _ARGUMENT_COST = 2, 0.05, 0.05


@dataclass
class Shared:
    """What a model has in common with those of its submodules that are compiled by themselves."""

    strict: bool
    freeze: bool
    graphs: int = 0  # See Report.
    eager_layers: int = 0
    traces: int = 0
    reasons: dict[str, str] = field(default_factory=dict)  # By their causes.

    def add_reason(self, reason: str, text: str) -> bool:
        """False if the cause is known. A submodule often fails for the same as its parent."""
        cause = reason.rpartition("\n")[2].partition(", in its submodule")[0]
        return self.reasons.setdefault(cause, text) is text


@dataclass
class _Attempt:
    signature: Any
    watch: Watch | None
    trace: Trace | None = None
    failure: str = ""


def _may_gain(module: nn.Module) -> bool:
    modules = list(module.modules())
    return len(modules) >= LEAST_MODULES and any(is_front_end(type(each)) for each in modules)


def _synchronizes(module: nn.Module) -> bool:
    return any(type(each) is nn.SyncBatchNorm for each in module.modules())


def _is_worth_a_twin(module: nn.Module) -> bool:
    if is_graph(module) or not twins.can_have_twin(module):
        return False
    return _may_gain(module) or _synchronizes(module)


def _gains(trace: Trace, arguments: Arguments) -> bool:
    graphs = [runner.program.graph for runner in trace.runners]
    nodes = sum(1 for graph in graphs for node in graph.nodes if node.inputs)
    cost = len(graphs) * _GRAPH_COST + trace.step_count * _STEP_COST
    return nodes > cost + len(arguments.things) * _ARGUMENT_COST


class Compiler:
    """Runs one module's forward(): from a trace, or else with its submodules compiled."""

    def __init__(self, module: nn.Module, name: str, shared: Shared) -> None:
        self.module, self.name, self.shared = module, name, shared
        self._attempts: list[_Attempt] = []
        self._credit: float = MOST_MISSES
        self._children: dict[str, tuple[Any, Any]] = {}
        self._is_bare = False  # Whether no submodule gains, so that it may run as it is.

    def rebuilt(self) -> tuple[Any, ...]:
        """For pickling and copying."""
        return _compile, (self.module, self.shared.strict, self.shared.freeze)

    def child(self, name: str) -> Any:
        """What the module sees as that child while it runs eagerly."""
        real = self.module._modules[name]
        if name not in self._children or self._children[name][0] is not real:
            seen = real
            if real is not None and _is_worth_a_twin(real):
                seen = twins.view(_PartCompiler(real, f"{self.name}.{name}", self.shared))
            self._children[name] = real, seen
        return self._children[name][1]

    def _drop_idle_children(self) -> bool:
        """Lets the submodules that have gained nothing run as they are. False if none is left."""
        for name, (real, seen) in self._children.items():
            if seen is not real and not seen._voxen.is_of_use():
                self._children[name] = real, real
        self._is_bare = all(seen is real for real, seen in self._children.values())
        return not self._is_bare

    def _find(self, function: Any, arguments: Arguments) -> tuple[_Attempt, Any]:
        """The attempt for this call, and the values with which its script has started."""
        state = self.module.training, Ambient.now(), any(GLOBAL_HOOKS), is_distributed()
        signature = function, arguments.signature, state
        if found := self._fitting(signature, arguments):
            self._credit = min(self._credit + REFUND, MOST_MISSES)
            return found
        if self._credit < 1:
            raise TraceError("its attributes, or values that it branches on, keep changing")
        with TRACING:  # The thread that held it may have made the trace.
            return self._fitting(signature, arguments) or self._attempt(signature, arguments)

    def _fitting(self, signature: Any, arguments: Arguments) -> tuple[_Attempt, Any] | None:
        for attempt in self._attempts:
            watch, trace = attempt.watch, attempt.trace
            if attempt.signature != signature or (watch is not None and not watch.unchanged()):
                continue
            if trace is None or watch is None:
                return attempt, None
            if trace.is_current() and not shares_state(arguments, watch):
                values = trace.script.start(arguments.things)
                if values is not None:
                    return attempt, values
        return None

    def _trace(self, function: Any, arguments: Arguments, watch: Watch) -> Trace:
        return Trace(self.module, function, arguments, watch)

    def _attempt(self, signature: Any, arguments: Arguments) -> tuple[_Attempt, Any]:
        self._credit -= 1
        self.shared.traces += 1
        # A failed attempt may hold tensors that the eager model has stored in its attributes.
        self._attempts = [a for a in self._attempts if a.trace or a.signature != signature]
        attempt, values = _Attempt(signature, None), None
        try:
            attempt.watch = Watch(self.module, [signature[0], *arguments.code])
            attempt.trace = self._trace(signature[0], arguments, attempt.watch)
            values = attempt.trace.script.start(arguments.things)
            if values is None:
                attempt.trace = None
                raise TraceError("it branches on a value that differs each time it is read")
            for note in attempt.trace.notes:
                self.shared.add_reason(note, f"{self.name} makes a call outside its graphs: {note}")
        except (TraceError, Unguardable) as error:
            attempt.failure = str(error)
            if self._credit < MOST_MISSES / 2:  # Whatever changes, it has never helped.
                attempt.watch = attempt.watch if any(a.trace for a in self._attempts) else None
        # Those that fit come first: a failure may hold only for the values that it met.
        kept = [attempt, *self._attempts[: MOST_TRACES - 1]]
        self._attempts = sorted(kept, key=lambda each: each.trace is None)
        return attempt, values

    def _run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            if is_transformed():
                raise TraceError("it runs under checkpointing, saved-tensor hooks or torch.func")
            if is_observed():
                raise TraceError("one of PyTorch's tracers or counters is watching")
            attempt, values = self._find(function, _take_apart(args, kwargs))
            trace = attempt.trace
            if trace is None:
                raise TraceError(attempt.failure)
        except TraceError as error:
            reason = str(error)
        else:
            return self._run_trace(trace, values)
        self._explain(reason)
        return function(self._seen(), *args, **kwargs)

    def _run_trace(self, trace: Trace, values: Any) -> Any:
        self.shared.graphs += len(trace.runners)
        for runner in trace.runners if self.shared.freeze else ():
            freezing.refresh(runner, trace.state)
        return trace.finish(values)

    def _explain(self, reason: str) -> None:
        if self.shared.strict:
            raise TraceError(f"{self.name} cannot be compiled: {reason}")
        text = f"voxen.compile leaves {self.name} eager, and compiles its submodules where it can"
        if self.shared.add_reason(reason, f"{text}: {reason}"):
            warnings.warn(f"{text}: {reason}", stacklevel=callers_level())

    def _seen(self) -> Any:
        """The module, as its eager code is to see it."""
        return self.module if self._is_bare else twins.view(self)


class _PartCompiler(Compiler):
    """For a submodule of a model that stays eager."""

    @eager
    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if type(self.module) is nn.SyncBatchNorm:  # As a graph does it, on another rank perhaps.
            return synchronized_norm(self.module, *args, **kwargs)
        if THREAD.recording is not None:
            return self.module.forward(*args, **kwargs)
        return self._run(type(self.module).forward, args, kwargs)

    def is_of_use(self) -> bool:
        has_children = self._drop_idle_children()
        is_untried = not self._attempts and not self._children
        has_trace = any(attempt.trace for attempt in self._attempts)
        if _synchronizes(self.module):
            self._is_bare = False
            return True
        return has_children or has_trace or is_untried

    def _trace(self, function: Any, arguments: Arguments, watch: Watch) -> Trace:
        trace = super()._trace(function, arguments, watch)
        if not _gains(trace, arguments):
            raise TraceError("")
        return trace

    def _explain(self, reason: str) -> None:
        if reason:
            super()._explain(reason)


class _Plan(NamedTuple):
    """A forward() as the first parts that run as they are, each with its reason, and the rest."""

    prologues: tuple[tuple[Any, str], ...]
    body: Body


class _NewPlan(Exception):
    pass


class _ModelCompiler(Compiler):
    def __init__(self, module: nn.Module, name: str, shared: Shared) -> None:
        super().__init__(module, name, shared)
        self._plan = _Plan((), Body(type(module).forward))

    @eager
    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if THREAD.recording is not None:  # It becomes part of a larger trace.
            return self.module.forward(*args, **kwargs)
        if is_graph(self.module):
            self.shared.graphs = 1
            return self.module.forward(*args, **kwargs)
        shared, layers, traces = self.shared, layers_run[0], self.shared.traces
        shared.graphs = 0
        if self._plan.body.forward is not type(self.module).forward:
            self._plan = _Plan((), Body(type(self.module).forward))
        result = self._follow_plan(args, kwargs)
        shared.eager_layers = layers_run[0] - layers
        if shared.traces > traces and self._children:
            self._drop_idle_children()
        return result

    def _follow_plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        done = 0
        while True:
            prologues, body = self._plan
            for prologue, reason in prologues[done:]:
                before = layers_run[0], self.shared.graphs
                result = prologue(self._seen(), *args, **kwargs)
                if (layers_run[0], self.shared.graphs) != before:  # It is more than a prologue.
                    self._explain(reason)
                if type(result) is not Variables:
                    return result
                args, kwargs = (), result.values
            done = len(prologues)
            with contextlib.suppress(_NewPlan):
                return self._run(body.function, args, kwargs)

    def _cut(self, function: Any, reason: str, line: int, before: int = 0) -> None:
        """Raises _NewPlan if the trace can begin after that line."""
        prologues, body = self._plan
        if body.function is function and line and (parts := body.cut(line, before)):
            self._plan = _Plan((*prologues, (parts[0], reason)), parts[1])
        if self._plan.body.function is not function:
            raise _NewPlan

    def _trace(self, function: Any, arguments: Arguments, watch: Watch) -> Trace:
        try:
            trace = super()._trace(function, arguments, watch)
        except EarlyFailure as failure:
            self._cut(function, str(failure), failure.line)
            raise
        self._cut(function, "it branches on its arguments' data", *trace.lines)
        return trace

    def _attempt(self, signature: Any, arguments: Arguments) -> tuple[_Attempt, Any]:
        if self._credit >= MOST_MISSES / 2:  # Submodules get another chance in another mode.
            self._children = {
                name: pair for name, pair in self._children.items() if pair[0] is not pair[1]
            }
            self._is_bare = False
        return super()._attempt(signature, arguments)


def _take_apart(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    try:
        return Arguments(args, kwargs)
    except (TypeError, ValueError) as error:  # The model raises it too, if it comes that far.
        raise TraceError(f"one of its arguments is not valid: {error}") from error


def _compile(model: nn.Module, strict: bool, freeze: bool) -> nn.Module:
    return twins.compiled(_ModelCompiler(model, type(model).__name__, Shared(strict, freeze)))


def compile(model: M, *, strict: bool = False, freeze: bool = False) -> M:
    """A module of the same class, and with the same state, that runs in the engine's graph.

    Calls that a graph cannot hold run in PyTorch between graphs. A module that cannot be traced
    stays eager with a warning, or with `strict` raises TraceError. voxen.report() tells which.
    `freeze` keeps weights packed between calls without gradients. It notices optimiser steps and
    load_state_dict(), but not other writes through `.data`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    model = cast(M, twins.original(model))
    if not twins.can_have_twin(model):
        raise TypeError("the model's forward was replaced on the instance; compile it before that")
    return cast(M, _compile(model, strict, freeze))
