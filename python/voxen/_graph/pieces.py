"""One of the graphs of a trace, from its first node to the step that runs it."""

from __future__ import annotations

import functools
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxen._core.graph import Graph, Node
from voxen._core.maps import Manager, Map
from voxen._core.operator import Collective
from voxen._core.runtime import DTYPES
from voxen._graph.ambient import Ambient
from voxen._graph.program import Program, Setting, map_at
from voxen._graph.script import Step
from voxen._graph.traced_maps import TracedField, TracedManager, TracedMap

RUN_DTYPE = -1

Outcome = tuple[Manager, object, Sequence[Tensor]]  # With the run and its outputs.


def _output(index: int, outcome: Outcome) -> Tensor:
    return outcome[2][index]


def _map(node: int, outcome: Outcome) -> Map:
    return map_at(outcome[0], outcome[1], node)


class Piece:
    def __init__(self, manager: TracedManager, ambient: Ambient) -> None:
        self.manager, self.ambient = manager, ambient
        self.graph = Graph(manager.dims)
        self.dtype = torch.float32  # That of the first input, which the engine takes as the run's.
        self.tensors: list[Tensor] = []  # The graph's parameters, in its order.
        self.trains = False
        self.step = Step(None)
        self.step.is_needed, self.step.piece = True, self
        self.step.is_early = self.step.is_plain = False
        self.known: dict[Any, int] = {}  # Nodes that may serve again: the first on each map, too.
        self.inputs: list[tuple[Step, Step | None]] = []  # Each one's map and features.
        self.uppers: dict[int, Step] = {}  # The nodes whose bounds are a step's value.
        self.seeds: dict[int, Step] = {}  # Likewise.
        self.collectives: dict[int, Collective] = {}
        self._outputs: list[tuple[Step, int]] = []
        self._names: Counter[str] = Counter()

    def append(self, node: Node, on: TracedMap) -> int:
        self.graph.nodes.append(node)
        value = len(self.graph.nodes) - 1
        self.known.setdefault(on, value)
        if not on.exists:
            on.piece, on.node = self, value
        return value

    def dtype_attribute(self, dtype: torch.dtype) -> int:
        return RUN_DTYPE if dtype is self.dtype else DTYPES.index(dtype)

    def add_input(
        self, on: TracedMap, rows: Step, features: Step | None, channels: int, dtype: torch.dtype
    ) -> int:
        """A map that arrives without features enters with a channel that nothing reads."""
        if not self.inputs:
            self.dtype = dtype
        attributes: dict[str, Any] = {"channels": channels}
        if type(on) is TracedField:
            attributes["field"] = True
        if dtype is not self.dtype:
            attributes["dtype"] = self.dtype_attribute(dtype)
        self.inputs.append((rows, features))
        return self.append(Node("input", "", [], attributes), on)

    def unique_name(self, stem: str) -> str:
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}#{self._names[stem]}"

    def output_step(self, node: int) -> Step:
        step = Step(_output, [self.step])
        self._outputs.append((step, node))
        return step

    def map_step(self, node: int) -> Step:
        return Step(functools.partial(_map, node), [self.step])

    def close(self) -> None:
        features = [step for _, step in self.inputs if step is not None]
        rows = [step for step, _ in self.inputs]
        self.step.args = [
            self.manager.step,
            *rows,
            *features,
            *self.uppers.values(),
            *self.seeds.values(),
        ]

    def build(self, live: set[Step], outer: Ambient) -> Runner:
        """Once it is known which steps are read."""
        outputs = self.graph.outputs
        for step, node in self._outputs:
            if step in live:
                step.function = functools.partial(_output, len(outputs))
                outputs.append(node)
        if not outputs:
            outputs.append(len(self.graph.nodes) - 1)
        runner = Runner(self)
        self.step.function = self.ambient.bound(runner, outer)
        return runner


def _collect(collectives: dict[int, Collective], node: int, sums: Tensor) -> None:
    collectives[node](node, sums)


class Runner:
    """A piece's step."""

    def __init__(self, piece: Piece) -> None:
        self.program = Program(piece.graph, piece.tensors, piece.manager.device)
        self.dtype, self.trains = piece.dtype, piece.trains
        self.has_gradients = piece.ambient.has_gradients
        self._has_features = [features is not None for _, features in piece.inputs]
        self._bounded, self._drawing = list(piece.uppers), list(piece.seeds)
        collectives = piece.collectives
        self._collective = functools.partial(_collect, collectives) if collectives else None

    def __call__(self, core: Manager, *given: Any) -> Outcome:
        device, count = self.program.device, len(self._has_features)
        maps, rest = given[:count], iter(given[count:])
        features = [
            next(rest) if has else torch.empty((on.rows, 1), dtype=self.dtype, device=device)
            for on, has in zip(maps, self._has_features, strict=True)
        ]
        seeds, uppers = array("q"), array("q")
        for node, upper in zip(self._bounded, rest, strict=False):
            uppers.extend((node, *upper))
        for pair in zip(self._drawing, rest, strict=True):
            seeds.extend(pair)
        setting = Setting(self.trains, seeds.tobytes(), uppers.tobytes(), self._collective)
        return core, *self.program(maps, features, setting)
