"""Running a model once on stand-ins, and then again and again without it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import random
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from voxen._core.norms import SyncBatchNorm1d, spans_processes
from voxen._core.runtime import GLOBAL_HOOKS, has_hooks
from voxen._core.symbols import TraceError
from voxen._graph.arguments import Arguments
from voxen._graph.blame import blame
from voxen._graph.program import Program
from voxen._graph.recording import Fed, Recording
from voxen._graph.results import Outcome, Planning, Step
from voxen._graph.stand_ins import StandIns
from voxen._graph.torch_calls import Interceptor, active_recording
from voxen._graph.watch import Watch

# Hold it to make a Watch and a Trace, since tracing changes the model for a moment.
TRACING = threading.RLock()


def _joint_norm(recording: Recording, norm: Any, input: Any) -> Any:
    if active_recording() is not recording:  # Another thread runs the model eagerly.
        return type(norm).forward(norm, input)
    out: Any = nn.modules.batchnorm._BatchNorm.forward(norm, input)
    if spans_processes(norm):
        recording.synchronize(out, norm.process_group)
    return out


@contextlib.contextmanager
def _joint_norms_recorded(recording: Recording) -> Iterator[None]:
    kinds = (nn.SyncBatchNorm, SyncBatchNorm1d)
    norms = [m for m in recording.model.modules() if type(m) in kinds and "forward" not in vars(m)]
    for norm in norms:
        vars(norm)["forward"] = functools.partial(_joint_norm, recording, norm)
    try:
        yield
    finally:
        for norm in norms:
            del vars(norm)["forward"]


@contextlib.contextmanager
def _no_side_effects(recording: Recording, watch: Watch) -> Iterator[None]:
    """Undoes them, since the model will then run eagerly."""
    python_state = random.getstate()
    numpy_state: Any = np.random.get_state()
    try:
        yield
    finally:
        now: Any = np.random.get_state()
        if random.getstate() != python_state or not all(map(np.array_equal, now, numpy_state)):
            if threading.active_count() == 1:
                random.setstate(python_state)
                np.random.set_state(numpy_state)
                recording.refusal("it draws random numbers")
            else:  # The draws may be a loader's, which must not get the same numbers again.
                recording.refusal("it draws random numbers, or another thread did meanwhile")
        if not watch.unchanged():
            watch.restore()
            recording.refusal("it changes an attribute of a module")


def _record(
    recording: Recording, arguments: Arguments, watch: Watch
) -> tuple[list[Step], int, list[int]]:
    """The steps, the result's number and a file's outputs. blame() looks no further than this."""
    model = recording.model
    hooked = [name for name, module in model.named_modules() if name and has_hooks(module)]
    if hooked or any(GLOBAL_HOOKS):
        where = f", in its submodule {hooked[0]!r}" if hooked else ""
        raise TraceError(f"hooks are registered{where}")
    stand_ins = StandIns(recording, arguments)
    args, kwargs = stand_ins.of((arguments.args, tuple(arguments.kwargs.items())))
    with (
        _no_side_effects(recording, watch),
        _joint_norms_recorded(recording),
        Interceptor(recording),
    ):
        result = model.forward(*args, **dict(kwargs))
    planning = Planning(stand_ins)
    number = planning.number(result)
    returned, count = planning.returned(result), len(recording.graph.outputs)
    planning.write_back()
    recording.stand_ins = None  # The recording is in cycles, and must not keep the arguments alive.
    if not recording.graph.outputs:
        raise TraceError("it returns nothing that the engine computes")
    return planning.steps, number, returned + recording.graph.outputs[count:]


def _has_stray_symbols(recording: Recording) -> bool:
    if all(reference() is None for reference in recording.symbols):
        return False
    gc.collect()
    return any(reference() is not None for reference in recording.symbols)


class Trace:
    """Raises TraceError if the model cannot be traced."""

    def __init__(self, model: nn.Module, arguments: Arguments, watch: Watch) -> None:
        recording = Recording(model)
        try:
            self._steps, self._result, self._exported = _record(recording, arguments, watch)
            if recording.failure is None and _has_stray_symbols(recording):
                raise TraceError("it stores features outside its result")
            if recording.failure is None:
                self._build(recording)
        except TraceError as error:
            raise recording.failure or error from None
        except Exception as error:
            reason = blame(model, f"it raised {type(error).__name__}: {error}", error)
            raise recording.failure or TraceError(reason) from error
        if recording.failure is not None:
            raise recording.failure

    def _build(self, recording: Recording) -> None:
        assert recording.planner is not None and recording.dtype is not None
        if len(recording.input_dtypes) > 1 and recording.dtype is not recording.autocast:
            raise TraceError("its inputs differ in their dtype")
        if not recording.batch_statistics:  # The mode says it all, and a file may be trained on.
            for node in recording.graph.nodes:
                node.attributes.pop("frozen", None)
        device = recording.planner.device
        self.program = Program(recording.graph, recording.tensors, device, recording.groups)
        self.dtype, self.batch_statistics = recording.dtype, recording.batch_statistics
        self._feeds, self._presumed_free = recording.feeds, recording.planner.presumed_free
        # A norm that runs several times is listed once: on a GPU, its increments would race.
        counts = Counter(recording.counters)
        self._counters, self._increments = list(counts), list(counts.values())
        if self.program.tensors and (self.dtype is torch.float64) != (
            self.program.dtype is torch.float64
        ):
            raise TraceError(f"{self.dtype} features meet {self.program.dtype} parameters")

    def exported(self) -> Program:
        """With an output for each tensor that the model returned, even twice or as it came."""
        program = self.program
        graph = dataclasses.replace(program.graph, outputs=self._exported)
        return Program(graph, program.tensors, program.device)

    def feed(self, arguments: Arguments) -> list[Fed]:
        """Raises TraceError, with nothing done yet, if the graph cannot take these arguments."""
        inputs = [feed(arguments.things) for feed in self._feeds]
        for key in self._presumed_free:
            if inputs[0].core.find(key):
                raise TraceError(f"its manager already has a map with the tensor stride {key[0]}")
        return inputs

    def run(self, arguments: Arguments, inputs: list[Fed]) -> Any:
        dtype = self.dtype
        features = [fed.features.to(dtype) for fed in inputs]
        maps = [fed.map for fed in inputs]
        run, outputs = self.program(maps, features, self.batch_statistics)
        if self._counters:
            torch._foreach_add_(self._counters, self._increments)
        outcome = Outcome(arguments.things, inputs, run, outputs)
        for step in self._steps:
            outcome.things.append(step(outcome))
        return outcome.things[self._result]
