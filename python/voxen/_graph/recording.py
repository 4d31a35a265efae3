"""Puts what a model does to stand-ins into order: as graphs, and as calls between them.

A graph stays open for as long as it can. A call that does not need its results goes before it, and
one that does goes after it. It is closed when a node needs the result of such a later call.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from voxen._core.symbols import THREAD
from voxen._graph.ambient import Ambient
from voxen._graph.arguments import Arguments
from voxen._graph.blame import blame
from voxen._graph.numbers import PROBE_SIZES, Number, is_number, make_number
from voxen._graph.observer import Observer
from voxen._graph.pieces import Piece
from voxen._graph.probes import Prober
from voxen._graph.script import Guard, Step, ancestors
from voxen._graph.structures import adapter_for, builder, is_constant
from voxen._graph.tensors import Opaque, Shape, Traced, is_traced
from voxen._graph.traced_maps import TracedManager, TracedMap
from voxen._graph.watch import Watch

_LOOKS = ("bool", "eq", "format", "getattribute", "hash", "repr", "setattr", "str")
_CONTAINER_LOOKS = ("contains", "getitem", "iter", "len", "setitem")


class Refusal(BaseException):
    """Ends a trace. It is no Exception, so that the model does not catch it."""


class DenseCall(NamedTuple):
    """A dense(), with where its features were at the time."""

    node: int | None
    step: Step | None
    map: Any
    sizes: Sequence[Any]
    dtype: torch.dtype
    channels_first: bool


def _expect(expected: Any, mistake: str, value: Any) -> None:
    if value != expected:
        raise RuntimeError(f"voxen.compile took {mistake}\nrun this module without voxen.compile")


class Recording:
    def __init__(self, model: nn.Module, arguments: Arguments, watch: Watch, exports: bool) -> None:
        self.model, self.watch, self.exports = model, watch, exports
        self.arguments = [Step(None) for _ in arguments.things]
        self.ambient = Ambient.now()
        self.observer = Observer(watch, self.refusal)
        self.prober = Prober()
        self.failure: str | None = None
        self.steps: list[Step] = []
        self.guards: list[Guard] = []
        self.pieces: list[Piece] = []
        self.piece: Piece | None = None  # The open one.
        self.after_piece: list[Step] = []
        self.externals: dict[int, Tensor] = {}  # Real tensors whose facts the model has seen.
        self.notes: dict[Step, str] = {}  # Why each of PyTorch's calls is one.
        self.dense_calls: dict[Step, DenseCall] = {}
        # Lines of the traced function: where it last needed its arguments' data before any layer,
        self.last_data_guard = 0
        self.first_layer = 0  # and where it ran that.
        self.has_changed = False  # Whether some tensor may no longer be as the call found it.
        self._values = dict(zip(self.arguments, arguments.things, strict=True))
        self._aliases: dict[int, tuple[Any, Step]] = {}
        self._shared: dict[Any, Step] = {}

    def refusal(self, reason: str) -> Refusal:
        """The error to raise. The trace fails even if the model catches it."""
        self.failure = self.failure or self.blame(reason)
        return Refusal(self.failure)

    def blame(self, reason: str) -> str:
        with self.aside():
            return blame(self.model, reason)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """For work on real or fake tensors, which is not the model's."""
        before, THREAD.recording = THREAD.recording, None
        try:
            with self.observer.paused(), torch._C.DisableTorchFunction():
                yield
        finally:
            THREAD.recording = before

    # Steps

    def place(self, step: Step) -> Step:
        waits = self.piece is not None and any(each.piece is self.piece for each in step.args)
        if waits or (step.is_needed and self.after_piece):
            step.piece = self.piece
            self.after_piece.append(step)
        else:
            self.steps.append(step)
        return step

    def close_piece(self) -> None:
        if self.piece is not None:
            self.piece.close()
            self.steps += [self.piece.step, *self.after_piece]
            self.piece, self.after_piece = None, []

    def call(
        self,
        function: Callable[..., Any],
        *args: Any,
        plain: bool = False,
        shared: bool = False,
        timeless: bool = False,
        needed: bool = False,
    ) -> Step:
        """Records a call. The arguments may hold stand-ins, and may be steps.

        plain     It only prepares inputs, so a model file can do without it.
        shared    Its result never changes, and serves for every equal call.
        timeless  It reads no tensor's values.
        needed    It has an effect, whose order among others matters.
        """
        steps = [self.step_of(each) for each in args]
        question = shared and (function, *map(self._identity, steps))
        if shared and question in self._shared:
            return self._shared[question]
        step = Step(function if timeless else Ambient.now().bound(function, self.ambient), steps)
        step.is_plain &= plain
        step.is_early &= not needed and (timeless or shared or not self.has_changed)
        step.is_needed = needed
        if shared:
            self._shared[question] = step
        return self.place(step)

    def _identity(self, step: Step) -> Any:
        is_constant = step.function is None and step.is_plain and step not in self.arguments
        return (type(step.value), step.value) if is_constant else step

    def member(self, step: Step, path: str, plain: bool = True) -> Step:
        return self.call(_getter(path), step, plain=plain, shared=True, timeless=True)

    def item(self, step: Step, index: int) -> Step:
        return self.call(operator.getitem, step, index, plain=True, shared=True, timeless=True)

    def alias(self, stand_in: Any, step: Step) -> Any:
        """Says that in every run the stand-in is that step's result itself."""
        self._aliases[id(stand_in)] = stand_in, step
        return stand_in

    def step_of(self, value: Any, built: dict[int, tuple[Any, Step]] | None = None) -> Step:
        """The step for the real counterpart of a value. Those in `built` are not built again."""
        kind = type(value)
        if kind is Step:
            return value
        if is_number(value) or kind is TracedManager:
            return value.step
        if kind is Traced or issubclass(kind, TracedMap):
            return value.step or self._export(value)
        if issubclass(kind, Tensor):
            return self._external(value)
        if kind is torch.Size and any(map(is_number, value)):
            return self._assemble(Shape(value), built)
        if kind is torch.Generator and id(value) not in self.watch.objects.keys() | self._aliases:
            raise self.refusal("it makes a generator of random numbers")
        known = self._aliases.get(id(value)) or (built or {}).get(id(value))
        if known is not None and (built is not None or adapter_for(kind) is None):
            return known[1]
        is_state = built is not None and id(value) in self.watch.objects
        if is_state or is_constant(value) or kind is torch.Generator:
            return Step.constant(value)
        step = self._assemble(value, built)
        if built is not None:
            built[id(value)] = value, step
        return step

    def _assemble(self, value: Any, built: Any) -> Step:
        kind = type(value)
        if kind is np.ndarray:
            return self.call(np.copy, Step.constant(value.copy()), plain=True, timeless=True)
        if kind is slice:
            return self.call(slice, value.start, value.stop, value.step, plain=True, timeless=True)
        adapter = adapter_for(kind)
        if adapter is None:
            raise self.refusal(f"it returns or passes on an object of type {kind.__name__}")
        parts = adapter.take_apart(value)
        if kind is tuple and all(type(each) in (int, float, str) for each in value):
            return Step.constant(value)
        steps = [self.step_of(each, built) for each in parts.values()]
        shared = issubclass(kind, tuple) and all(
            type(e) in (int, float) or is_number(e) for e in value
        )
        build = builder(kind, *parts)
        return self.call(build, *steps, plain=True, shared=shared, timeless=True)

    def _export(self, value: Any) -> Step:
        """For a tensor or a map that so far is only within a graph."""
        if value.piece is None:
            raise self.refusal("it uses a map that no layer has made")
        make = value.piece.output_step if is_traced(value) else value.piece.map_step
        value.step = self.place(make(value.node))
        return value.step

    def _views_watched_array(self, tensor: Tensor) -> bool:
        arrays = (each for each in self.watch.objects.values() if isinstance(each, np.ndarray))
        with self.aside():
            address = tensor.data_ptr()
        return any(0 <= address - each.ctypes.data < each.nbytes for each in arrays)

    def _external(self, tensor: Tensor) -> Step:
        """One that forward() made behind PyTorch's back, as from NumPy, is new in each run."""
        if id(tensor) not in self._aliases:
            step = Step.constant(tensor)
            step.is_plain = False
            if id(tensor) in self.watch.objects:
                self.externals[id(tensor)] = tensor
            elif not self._views_watched_array(tensor):
                step = self.call(Tensor.clone, step, timeless=True)
            self.alias(tensor, step)
        step = self._aliases[id(tensor)][1]
        if (
            self.piece is not None
            and self.piece.trains
            and any(tensor is each for each in self.piece.tensors)
        ):
            self.close_piece()  # It may be a running statistic, which the graph moves.
        return step

    # Stand-ins

    def tensor(self, step: Step | None, shape: Sequence[Any], dtype: Any, device: Any) -> Traced:
        """Sizes may be numbers' stand-ins, or None if nothing is known of them."""
        probes = [PROBE_SIZES if s is None else s.probes if is_number(s) else (s, s) for s in shape]
        shapes: Any = tuple(tuple(each[index] for each in probes) for index in (0, 1))
        made = Traced.make(self, shapes, dtype, device)
        made.step, made.sizes = step, list(shape)
        return made

    def dense(
        self, step: Step, features: Traced, on: TracedMap, extent: Sequence[Any], first: bool
    ) -> Traced:
        """For a step that lays features out in grids, with the channels first or last."""
        (batches, *shape), channels = extent, features.shape[1]
        sizes = (batches, channels, *shape) if first else (batches, *shape, channels)
        if is_traced(features) and features.map is on:
            source = features.node, features.step, features.map
            self.dense_calls[step] = DenseCall(*source, sizes, features.dtype, first)
        return self.tensor(step, sizes, features.dtype, features.device)

    def size_of(self, tensor: Traced, axis: int) -> Any:
        if tensor.sizes[axis] is None:
            if axis == 0 and tensor.node is not None:
                return tensor.map.rows
            step = self.call(Tensor.size, tensor, axis, shared=True, timeless=True)
            first, second = (shape[axis] for shape in tensor.shapes)
            tensor.sizes[axis] = make_number(
                self, step, (first, second), axis > 0 and first == second
            )
        return tensor.sizes[axis]

    def integer(self, step: Step) -> Any:
        return make_number(self, step, PROBE_SIZES)

    def whole(self, size: Any) -> Any:
        size = size.item() if isinstance(size, Tensor) else size
        if not is_number(size):
            return int(size)
        return (
            size
            if isinstance(size, int)
            else self.integer(self.call(int, size, plain=True, timeless=True))
        )

    def manager(self, step: Step, dims: int, device: torch.device) -> TracedManager:
        return TracedManager(self, step, dims, device)

    def opaque(self, step: Step, what: str, is_callable: bool = False) -> Any:
        """Something that can be passed on and returned, but not looked at."""

        def refuse(*_: Any) -> NoReturn:
            raise self.refusal(f"it looks into {what}")

        methods = {
            f"__{name}__": refuse for name in _LOOKS + _CONTAINER_LOOKS + ("call",) * is_callable
        }
        return self.alias(type("Opaque", (Opaque,), methods)(), step)

    def construct(self, value: Any, *arguments: Any) -> None:
        adapter_for(type(value)).construct(self, value, *arguments)

    # Values

    def evaluate(self, step: Step) -> Any:
        """An early step's value in the call that is being traced."""
        needed = ancestors([step])
        with self.aside():
            for each in self.steps:
                if each in needed and each not in self._values:
                    args = [self._values.get(arg, arg.value) for arg in each.args]
                    self._values[each] = each.function(*args)  # type: ignore[misc]
        return self._values.get(step, step.value)

    def forget_arguments(self) -> None:
        """The recording is in cycles, and must not keep them alive."""
        self._values.clear()

    def settle(self, step: Step) -> Any:
        """Likewise, and the trace then holds only for that value."""
        value = self.evaluate(step)
        if all(guard.step is not step for guard in self.guards):
            self.guards.append(Guard(step, value))
            if not step.is_plain and not self.pieces:
                self.last_data_guard = self.observer.line
        return value

    def read(self, function: Callable[..., Any], *args: Any) -> Any:
        """A fact about the arguments or the process, as each call finds it."""
        return self.settle(self.call(function, *args, plain=True, shared=True, timeless=True))

    def expect(self, step: Step, value: Any, mistake: str) -> None:
        """For what is taken as fixed, but cannot be known before the call has begun."""
        check = functools.partial(_expect, value, self.blame(mistake))
        self.call(check, step, plain=True, timeless=True, needed=True)

    def needs_gradient(self, tensor: Traced) -> bool:
        step = self.member(self.step_of(tensor), "requires_grad")
        if step.is_early:
            return self.settle(step)
        self.expect(step, False, "a tensor for one without a gradient")
        return False

    def value_of(self, number: Number) -> Any:
        if number.step.is_early:
            return self.settle(number.step)
        if not number.is_fixed:
            raise self.refusal("it depends on a value or a number of rows that it has computed")
        if not number.is_checked:
            self.expect(number.step, number.probes[0], "a size for fixed that depends on the data")
            number.is_checked = True
        return number.probes[0]


@functools.cache
def _getter(path: str) -> Callable[[Any], Any]:
    return operator.attrgetter(path)
