"""Rebuilding what a traced model returned, and what it wrote into its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from voxen._core.symbols import Symbol
from voxen._graph.arguments import added_attributes, is_constant
from voxen._graph.places import FieldPlace, Place
from voxen._graph.program import map_at
from voxen._graph.recording import Fed
from voxen._graph.stand_ins import StandIns, contents
from voxen.minkowski.field import TensorField
from voxen.minkowski.manager import CoordinateManager
from voxen.minkowski.sparse_tensor import SparseTensor
from voxen.spconv.core import SparseConvTensor
from voxen.spconv.pairing import Pairing
from voxen.spconv.sites import Layout, Sites


class Outcome:
    """One call. Each step of a plan adds an object to `things`, after those of the arguments."""

    __slots__ = ("core", "inputs", "manager", "outputs", "run", "things")

    def __init__(
        self, things: list[Any], inputs: list[Fed], run: object, outputs: Sequence[Tensor]
    ) -> None:
        self.things, self.inputs, self.run, self.outputs = things, inputs, run, outputs
        self.core, self.manager = inputs[0].core, inputs[0].manager

    def pick(self, numbers: list[int]) -> list[Any]:
        return [self.things[number] for number in numbers]


Step = Callable[[Outcome], Any]

_FEATURES: dict[type, str] = {SparseTensor: "_F", TensorField: "_F", SparseConvTensor: "features"}


def _same(first: list[tuple[Any, Any]], second: list[tuple[Any, Any]]) -> bool:
    return len(first) == len(second) and all(
        a[0] == b[0] and a[1] is b[1] for a, b in zip(first, second, strict=True)
    )


class Planning:
    """Makes the steps. None of them refers to a symbol, so that stray ones can be found."""

    def __init__(self, stand_ins: StandIns) -> None:
        self.stand_ins, self.recording = stand_ins, stand_ins.recording
        self.steps: list[Step] = []
        self._first = len(stand_ins.arguments.things)
        self._numbers = {id(made): number for number, made in stand_ins.made.items()}
        self._planned: list[Any] = []  # Keeps the keys of `_numbers` from being reused.
        for number, before in stand_ins.contents.items():
            self._note_input(number, dict(before))

    def _note_input(self, number: int, parts: dict[Any, Any]) -> None:
        """Features that are returned as they came are the caller's own tensor."""
        name = _FEATURES.get(type(self.stand_ins.made[number]))
        if name is not None:
            self._numbers[id(parts[name])] = self._add(lambda o: getattr(o.things[number], name))

    def _add(self, step: Step) -> int:
        self.steps.append(step)
        return self._first + len(self.steps) - 1

    def number(self, value: Any) -> int:
        """Where the real counterpart of `value` will be among the things."""
        if id(value) not in self._numbers:
            self._numbers[id(value)] = self._add(self._step(value))
            self._planned.append(value)
        return self._numbers[id(value)]

    def _step(self, value: Any) -> Step:
        kind = type(value)
        if is_constant(value):
            return lambda _: value
        if kind is Symbol:
            return self._features(value)
        if kind is Place:
            node, locate = value.node, value.locate_input
            return (
                (lambda o: locate(o.things)[1])
                if locate
                else (lambda o: map_at(o.core, o.run, node))
            )
        if kind is SparseTensor or kind is TensorField:
            self._check_plain(value)
            parts = [self.number(each) for each in (value._F, value._manager, value._key._target)]
            mode = (value.quantization_mode,) if kind is TensorField else ()
            return lambda o: kind._on(*o.pick(parts), *mode)
        if kind is FieldPlace:
            index = value.input_index
            return lambda o: o.inputs[index].map
        if kind is CoordinateManager and value._maps is self.recording.planner:
            return lambda o: o.manager
        if kind is SparseConvTensor:
            return self._spconv(value)
        if kind is Sites or kind is Layout or kind is Pairing:
            return self._spconv_part(value)
        if kind is dict:
            keys, items = list(value), list(map(self.number, value.values()))
            return lambda o: dict(zip(keys, o.pick(items), strict=True))
        if kind is list or issubclass(kind, tuple):
            items, make = list(map(self.number, value)), getattr(kind, "_make", kind)
            return lambda o: make(o.pick(items))
        raise self.recording.refusal(f"it returns an object of type {kind.__name__}")

    def _check_plain(self, tensor: Any) -> None:
        """A rebuilt tensor would lack these, and how its duplicates were merged."""
        for name in [*dict(added_attributes(tensor)), *vars(tensor).keys() & {"_merged"}]:
            raise self.recording.refusal(f"it returns a tensor with its own attribute {name!r}")

    def _features(self, symbol: Symbol) -> Step:
        if symbol.value is None:
            raise self.recording.refusal("it returns coordinates, or a converted argument")
        outputs, dtype = self.recording.graph.outputs, symbol.dtype
        outputs.append(symbol.value)
        index = len(outputs) - 1
        if dtype is self.recording.dtype:
            return lambda o: o.outputs[index]
        return lambda o: o.outputs[index].to(dtype)

    def _spconv(self, tensor: SparseConvTensor) -> Step:
        members = tensor.features, tensor._sites, tensor._extent(), tensor.indice_dict
        parts = list(map(self.number, members))
        added = {name: self.number(value) for name, value in added_attributes(tensor)}

        def step(outcome: Outcome) -> SparseConvTensor:
            made = SparseConvTensor._on(*outcome.pick(parts))
            for name, number in added.items():  # Layers hand them on.
                setattr(made, name, outcome.things[number])
            return made

        return step

    def _spconv_part(self, part: Any) -> Step:
        if type(part) is Sites:
            layout = self.number(part._layout)
            return lambda o: Sites(o.things[layout])
        if type(part) is Pairing:
            shape, sides = part.shape, [self.number(part.source), self.number(part.target)]
            return lambda o: Pairing(shape, *o.pick(sides))
        found, extent, locate = self.number(part.map), part.extent, part.map.locate_input
        if locate:
            return lambda o: Layout(locate(o.things)[0], o.things[found], extent)
        return lambda o: Layout(o.core, o.things[found], extent)

    def returned(self, value: Any) -> list[int]:
        """The node of each tensor within a result, in order, with repeats and inputs.

        A container that was an argument gives none: write_back() finds what is new in it.
        """
        kind = type(value)
        if kind in _FEATURES:
            return self.returned(getattr(value, _FEATURES[kind]))
        if kind is Symbol:
            return [] if value.value is None else [value.value]
        is_argument = any(value is made for made in self.stand_ins.made.values())
        if is_argument or not issubclass(kind, (dict, list, tuple)):
            return []
        items = value.values() if kind is dict else value
        return [node for item in items for node in self.returned(item)]

    def write_back(self) -> None:
        for number, before in self.stand_ins.contents.items():
            made = self.stand_ins.made[number]
            now = [(key, item) for key, item in contents(made) if key != "_C"]
            if _same(before, now):
                continue
            if type(made) not in (list, dict):
                raise self.recording.refusal("it changes a sparse tensor that it was given")
            self._add(_refill(number, self.number(made.copy())))


def _refill(container: int, source: int) -> Step:
    def step(outcome: Outcome) -> None:
        target: Any = outcome.things[container]
        target.clear()
        (target.update if type(target) is dict else target.extend)(outcome.things[source])

    return step
