"""From a model to the one graph that its file holds."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from voxen._core.runtime import evaluating
from voxen._core.symbols import TraceError
from voxen._graph.arguments import Arguments
from voxen._graph.pieces import Piece
from voxen._graph.program import Program
from voxen._graph.recording import Recording
from voxen._graph.script import Step, ancestors
from voxen._graph.structures import adapter_for
from voxen._graph.tensors import Traced, is_traced
from voxen._graph.trace import TRACING, Recorded
from voxen._graph.watch import Unguardable, Watch


def _features_in(value: Any, passed_over: set[int]) -> list[Traced]:
    """In order, with repeats."""
    adapter = adapter_for(type(value))
    if adapter is None:
        return [value] if is_traced(value) else []
    if rows := adapter.rows(value):
        return [rows[0]]
    parts = () if id(value) in passed_over else adapter.take_apart(value).values()
    return [each for part in parts for each in _features_in(part, passed_over)]


def _results(recorded: Recorded) -> list[Traced]:
    """What the model returned, and then what else it put into the containers that it was given."""
    given = {id(made) for made, _ in recorded.stand_ins.structures}
    results = _features_in(recorded.result, given)
    for target, before, now in recorded.changes:
        if adapter_for(type(target)).rows(target) and now.keys() == before.keys():
            raise TraceError("it changes a sparse tensor that it was given")
        for key, part in now.items():
            added = _features_in(part, given) if part is not before.get(key) else []
            results += [a for a in added if a.node is not None and all(a is not b for b in results)]
    return results


def _refuse_calls(recorded: Recorded, roots: list[Step]) -> None:
    """A file holds no call into PyTorch, and no condition on its input."""
    recording = recorded.recording
    needed = ancestors(root for root in roots if not root.is_plain)
    for step in recording.steps:
        if step in needed and step in recording.notes and not step.is_plain:
            raise TraceError(recording.notes[step])
    if needed:
        raise TraceError("it uses coordinates, dense tensors or numbers of rows")


def _shapes_in(value: Any) -> list[tuple[Any, list[int]]]:
    """The map and the spatial shape of each of spconv's tensors."""
    adapter = adapter_for(type(value))
    if adapter is None:
        return []
    if rows := adapter.rows(value):
        return [(rows[1], list(value.spatial_shape))] if hasattr(value, "spatial_shape") else []
    return [pair for part in adapter.take_apart(value).values() for pair in _shapes_in(part)]


def _bound_inputs(recording: Recording, piece: Piece, args: tuple[Any, ...]) -> None:
    shapes = _shapes_in(args)
    inputs = (node for node in piece.graph.nodes if node.op == "input")
    for node, (rows, _) in zip(inputs, piece.inputs, strict=True):
        for sites, shape in shapes:
            if sites is recording.evaluate(rows):
                node.attributes["shape"] = shape


def _program(recorded: Recorded, args: tuple[Any, ...]) -> Program:
    recording, results = recorded.recording, _results(recorded)
    recording.close_piece()
    pieces = recording.pieces
    calls = [step for step in recording.steps if step.is_needed and step in recording.notes]
    calls += [each.step for each in results if each.node is None and each.step is not None]
    inputs = [step for piece in pieces for step in piece.step.args]
    _refuse_calls(recorded, [*calls, *inputs, *(guard.step for guard in recording.guards)])
    if len(pieces) > 1:
        raise TraceError(
            "its inputs have different coordinate managers, or it switches gradients on"
        )
    if not pieces or not results:
        raise TraceError("it returns nothing that the engine computes")
    (piece,) = pieces
    if piece.trains:
        raise TraceError("a batch norm has no running statistics, or a layer ignores eval()")
    graph = piece.graph
    for each in results:
        if each.node is None and (each.step, each.map) not in piece.known:
            raise TraceError("it returns coordinates, or a converted argument")
        graph.outputs.append(piece.known[each.step, each.map] if each.node is None else each.node)
    for value, step in piece.uppers.items():
        graph.nodes[value].attributes["upper"] = list(recording.evaluate(step))
    if any("upper" in node.attributes for node in graph.nodes):
        _bound_inputs(recording, piece, args)
    for node in graph.nodes:  # The mode says it all, and a file may be trained on.
        node.attributes.pop("frozen", None)
    return Program(graph, piece.tensors, piece.manager.device)


def _forward(model: nn.Module, *args: Any) -> Any:
    return model.forward(*args)


def trace_for_file(model: nn.Module, args: tuple[Any, ...]) -> Program:
    try:
        with (
            TRACING,
            evaluating(model),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda" if torch.is_autocast_enabled() else "cpu", enabled=False),
        ):
            arguments = Arguments(args, {})
            return _program(
                Recorded(
                    model,
                    _forward,
                    arguments,
                    Watch(model, arguments.code, once=True),
                    exports=True,
                ),
                args,
            )
    except (TraceError, Unguardable) as error:
        raise TraceError(f"{type(model).__name__} cannot be exported: {error}") from error.__cause__
