"""Running a model once on stand-ins, and then again and again without it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from voxen._core.norms import synchronized_norm
from voxen._core.runtime import GLOBAL_HOOKS, has_hooks
from voxen._core.symbols import THREAD, TraceError
from voxen._graph.arguments import Arguments
from voxen._graph.blame import blame
from voxen._graph.layers import LayerRecording
from voxen._graph.recording import Refusal
from voxen._graph.script import Script, Step, ancestors
from voxen._graph.stand_ins import StandIns
from voxen._graph.structures import adapter_for
from voxen._graph.torch_calls import Interceptor
from voxen._graph.watch import Watch

# Hold it to make a Watch and a Trace, since tracing changes the model for a moment.
TRACING = threading.RLock()


class EarlyFailure(TraceError):
    """Of a trace that had not come to any layer, at that line of the traced function."""

    def __init__(self, reason: str, line: int) -> None:
        super().__init__(reason)
        self.line = line


def _synchronized(recording: Any, norm: Any, input: Any) -> Any:
    if THREAD.recording is not recording:  # Another thread runs the model eagerly.
        return type(norm).forward(norm, input)
    return synchronized_norm(norm, input)


@contextlib.contextmanager
def _tracing(recording: LayerRecording) -> Iterator[None]:
    norms = [m for m in recording.model.modules() if type(m) is nn.SyncBatchNorm]
    norms = [norm for norm in norms if "forward" not in vars(norm)]
    for norm in norms:
        vars(norm)["forward"] = functools.partial(_synchronized, recording, norm)
    THREAD.recording = recording
    try:
        yield
    finally:
        THREAD.recording = None
        for norm in norms:
            del vars(norm)["forward"]


def _refill(names: tuple[Any, ...], target: Any, *parts: Any) -> None:
    adapter_for(type(target)).fill(target, dict(zip(names, parts, strict=True)))


class Recorded:
    """One run of `function(model, ...)` on stand-ins. Raises TraceError if it does not succeed."""

    def __init__(
        self,
        model: nn.Module,
        function: Any,
        arguments: Arguments,
        watch: Watch,
        exports: bool = False,
    ) -> None:
        hooked = [name for name, module in model.named_modules() if name and has_hooks(module)]
        if hooked or any(GLOBAL_HOOKS):
            watch.seal()
            raise TraceError(
                f"hooks are registered{f', in its submodule {hooked[0]!r}' if hooked else ''}"
            )
        recording = self.recording = LayerRecording(model, arguments, watch, exports)
        self.interceptor = Interceptor(recording)
        error = None
        try:
            with _tracing(recording):
                self._call_model(function, arguments)
        except Refusal:
            pass
        except Exception as raised:
            error = raised
            reason = blame(model, f"it raised {type(error).__name__}: {error}", error)
            recording.failure = recording.failure or reason
        finally:
            watch.seal()
            if not watch.unchanged():  # The model will run eagerly, and do it again.
                watch.restore()
                recording.failure = recording.failure or "it changes an attribute or a variable"
        if recording.failure is not None:
            recording.forget_arguments()
            if not recording.pieces:
                raise EarlyFailure(recording.failure, recording.observer.line) from error
            raise TraceError(recording.failure) from error
        if shares_state(arguments, watch):
            raise TraceError("one of its arguments is also among the objects that it reads")

    def _call_model(self, function: Any, arguments: Arguments) -> None:
        """blame() looks no further than this."""
        recording = self.recording
        stand_ins = self.stand_ins = StandIns(recording, arguments)
        with self.interceptor, recording.observer.following(function):
            self.result = function(recording.model, *stand_ins.args, **stand_ins.kwargs)
        built: dict[int, Any] = {}
        self.result_step = recording.step_of(self.result, built)
        self.changes = stand_ins.changed()
        for target, _, parts in self.changes:
            steps = [recording.step_of(each, built) for each in (target, *parts.values())]
            refill = functools.partial(_refill, tuple(parts))
            recording.call(refill, *steps, plain=True, timeless=True, needed=True)

    def live_steps(self) -> list[Step]:
        """In their order."""
        recording = self.recording
        recording.close_piece()
        roots = [self.result_step, *(guard.step for guard in recording.guards)]
        live = ancestors(roots + [step for step in recording.steps if step.is_needed])
        return [step for step in recording.steps if step in live]


def shares_state(arguments: Arguments, watch: Watch) -> bool:
    """Whether `is` could tell an argument from its stand-in."""
    objects = watch.objects
    return any(id(each) in objects and type(each) is not tuple for each in arguments.things)


def _facts(tensors: list[Tensor]) -> list[Any]:
    return [(each.dtype, each.device, each.shape, each.is_contiguous()) for each in tensors]


class Trace:
    """Raises TraceError if the model cannot be traced."""

    def __init__(self, model: nn.Module, function: Any, arguments: Arguments, watch: Watch) -> None:
        recorded = Recorded(model, function, arguments, watch)
        recording, steps = recorded.recording, recorded.live_steps()
        recording.forget_arguments()
        if not recording.pieces:
            raise TraceError("it runs nothing that the engine computes")
        live = set(steps)
        try:
            self.runners = [piece.build(live, recording.ambient) for piece in recording.pieces]
        except ValueError as error:
            raise TraceError(str(error)) from error
        self.script = Script(recording.arguments, steps, recording.guards, recorded.result_step)
        self.notes = [recording.notes[step] for step in steps if step in recording.notes]
        self.step_count = len(steps)
        self.lines = recording.last_data_guard, recording.first_layer
        bound = {id(tensor) for piece in recording.pieces for tensor in piece.tensors}
        self._externals = [each for key, each in recording.externals.items() if key not in bound]
        self._facts = _facts(self._externals)
        self.state = [each for each in watch.objects.values() if issubclass(type(each), Tensor)]
        # A norm that runs several times is listed once: on a GPU, its increments would race.
        counts = recorded.interceptor.counts
        self._counters, self._increments = list(counts), list(counts.values())
        if any(arg.value is each for each in self._counters for step in steps for arg in step.args):
            raise TraceError("it reads a norm's count of batches")

    def is_current(self) -> bool:
        """Follows parameters that have moved. False if one has another type, device or shape."""
        try:
            for runner in self.runners:
                runner.program.bind()
        except TraceError:
            return False
        return _facts(self._externals) == self._facts

    def finish(self, values: list[Any]) -> Any:
        """Runs a call that the script has started."""
        result = self.script.finish(values)
        if self._counters:
            torch._foreach_add_(self._counters, self._increments)
        return result
