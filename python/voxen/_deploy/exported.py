"""From a model to the one graph that its file holds."""

from __future__ import annotations

import inspect
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from voxen._core.runtime import evaluating
from voxen._core.symbols import TraceError
from voxen._deploy.dense import Dense, find_dense
from voxen._deploy.ports import Port, strides_of
from voxen._graph.arguments import Arguments
from voxen._graph.numbers import is_number
from voxen._graph.pieces import Piece
from voxen._graph.program import Program
from voxen._graph.script import Step, ancestors
from voxen._graph.structures import adapter_for
from voxen._graph.tensors import is_traced
from voxen._graph.trace import TRACING, Recorded
from voxen._graph.traced_maps import TracedMap
from voxen._graph.watch import Unguardable, Watch

Path = tuple[Any, ...]  # The keys and positions that lead to a tensor.


class Exported(NamedTuple):
    program: Program
    inputs: tuple[Port, ...] = ()  # Both are empty if positions say all.
    outputs: tuple[Port, ...] = ()


class _Found(NamedTuple):
    path: Path
    features: Any
    is_moved: bool = False  # Whether it is a sparse tensor with other sites than its features'.
    spatial_shape: Any = None


def _tensors_in(value: Any, path: Path, passed_over: set[int]) -> Iterator[_Found]:
    """In order, with repeats."""
    adapter = adapter_for(type(value))
    if adapter is None:
        if isinstance(value, Tensor):
            yield _Found(path, value)
    elif rows := adapter.rows(value):
        features = rows[0]
        is_moved = is_traced(features) and adapter.sites(value) is not features.map
        yield _Found(path, features, is_moved, adapter.spatial_shape(value))
    elif id(value) not in passed_over and not adapter.is_cache:
        for key, part in adapter.take_apart(value).items():
            yield from _tensors_in(part, (*path, key), passed_over)


def _name_of(path: Path) -> str:
    """A dictionary's subclass has pairs for keys, of which the second is the key itself."""
    return ".".join(str(key[-1] if type(key) is tuple else key) for key in path) or "output"


def _results(recorded: Recorded) -> list[_Found]:
    """What the model returned, and then what else it put into the containers that it was given."""
    given = {id(made) for made, _ in recorded.stand_ins.structures}
    returned = list(_tensors_in(recorded.result, (), given))
    results = [each for each in returned if is_traced(each.features)]
    left_out = [_name_of(each.path) for each in returned if not is_traced(each.features)]
    for target, before, now in recorded.changes:
        if adapter_for(type(target)).rows(target) and now.keys() == before.keys():
            raise TraceError("it changes a sparse tensor that it was given")
        for key, part in now.items():
            for added in _tensors_in(part, (key,), given) if part is not before.get(key) else ():
                tensor = added.features
                is_new = is_traced(tensor) and all(tensor is not b.features for b in results)
                if is_new and (tensor.node is not None or find_dense(recorded.recording, tensor)):
                    results.append(added)
                elif added.is_moved or (is_new and not tensor.step.is_plain):
                    left_out.append(_name_of(added.path))
    if left_out:
        warnings.warn(
            f"the model file will lack {', '.join(left_out)}, which the engine does not compute",
            stacklevel=1,
        )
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


def _sole_piece(recorded: Recorded, sources: list[Any]) -> Piece:
    recording = recorded.recording
    pieces = recording.pieces
    calls = [step for step in recording.steps if step.is_needed and step in recording.notes]
    calls += [each.step for each in sources if each.node is None and each.step is not None]
    inputs = [step for piece in pieces for step in piece.step.args]
    _refuse_calls(recorded, [*calls, *inputs, *(guard.step for guard in recording.guards)])
    if len(pieces) > 1:
        raise TraceError(
            "its inputs have different coordinate managers, or it switches gradients on"
        )
    if not pieces or not sources:
        raise TraceError("it returns nothing that the engine computes")
    if pieces[0].trains:
        raise TraceError("a batch norm has no running statistics, or a layer ignores eval()")
    return pieces[0]


def _spatial_shape(
    recorded: Recorded, on: TracedMap | None, own: Any = None
) -> tuple[int, ...] | None:
    """A tensor's own, or else that with which a layer has read its map."""
    recording, sizes = recorded.recording, own or (on and on.spatial_shape)
    if not sizes:
        return None
    steps = [recording.step_of(size) for size in sizes]
    return tuple(map(recording.evaluate, steps)) if all(each.is_early for each in steps) else None


def _input_paths(recorded: Recorded, piece: Piece, args: tuple[Any, ...]) -> list[Path]:
    """A dictionary's keys need no parameter's name before them."""
    recording, paths = recorded.recording, {}
    parameters = list(inspect.signature(recording.model.forward).parameters)
    for position, argument in enumerate(args):
        name = parameters[position] if len(parameters) >= len(args) else position
        for found in _tensors_in(argument, () if isinstance(argument, dict) else (name,), set()):
            paths[id(found.features)] = found.path
    given = {step: paths.get(id(recording.evaluate(step))) for step in recording.arguments}
    sources = (ancestors([features or rows]) for rows, features in piece.inputs)
    return [
        next((path for step, path in given.items() if path and step in steps), (index,))
        for index, steps in enumerate(sources)
    ]


def _warn_of_shared_names(ports: tuple[Port, ...]) -> None:
    for name, count in Counter(port.name for port in ports).items():
        if count > 1:
            warnings.warn(
                f"{count} outputs get the name {name!r}, since nested keys are joined by dots; "
                "rename one, or tell them apart by their numbers",
                stacklevel=1,
            )


def _warn_of_fixed_batch_size(recorded: Recorded) -> None:
    """Other numbers among the arguments are the model's settings, but a file takes any batch."""
    recording, given = recorded.recording, recorded.stand_ins
    parameters = inspect.signature(recording.model.forward).parameters
    named = [*zip(parameters, given.args, strict=False)]
    named += [item for _, parts in given.structures for item in parts.items()]
    numbers = {part.step: _name_of((key,)) for key, part in named if is_number(part)}
    for guard in recording.guards:
        read = ancestors([guard.step]).intersection(recording.arguments)
        if read <= numbers.keys() and any(numbers[step] == "batch_size" for step in read):
            warnings.warn(
                "forward() depends on the value of batch_size, and the model file keeps the "
                "example's; give an example with the batch size that the file will run on",
                stacklevel=1,
            )
            return


def _export(recorded: Recorded, args: tuple[Any, ...]) -> Exported:
    recording, results = recorded.recording, _results(recorded)
    recording.close_piece()
    dense: list[Dense | None] = [find_dense(recording, each.features) for each in results]
    sources = [(d.source if d else r.features) for r, d in zip(results, dense, strict=True)]
    piece = _sole_piece(recorded, sources)
    if any(each.is_moved for each in results):
        raise TraceError("it returns features on coordinates that it has computed itself")
    graph = piece.graph
    for each in sources:
        if each.node is None and (each.step, each.map) not in piece.known:
            raise TraceError("it returns coordinates, or a converted argument")
        graph.outputs.append(piece.known[each.step, each.map] if each.node is None else each.node)
    for value, step in piece.uppers.items():
        graph.nodes[value].attributes["upper"] = list(recording.evaluate(step))
    for node in graph.nodes:  # The mode says it all, and a file may be trained on.
        node.attributes.pop("frozen", None)

    strides = strides_of(graph)
    maps = {node: on for on, node in piece.known.items() if isinstance(on, TracedMap)}
    entries = [value for value, node in enumerate(graph.nodes) if node.op == "input"]
    inputs = tuple(
        Port(_name_of(path), strides[value], _spatial_shape(recorded, maps.get(value)))
        for value, path in zip(entries, _input_paths(recorded, piece, args), strict=True)
    )
    outputs = tuple(
        Port(
            _name_of(result.path),
            strides[value],
            _spatial_shape(recorded, source.map, result.spatial_shape),
            form.layout if form else "sparse",
            form.shape if form else (),
        )
        for result, source, form, value in zip(results, sources, dense, graph.outputs, strict=True)
    )
    if any(dense) or any("upper" in node.attributes for node in graph.nodes):
        for value, port in zip(entries, inputs, strict=True):
            if port.spatial_shape:
                graph.nodes[value].attributes["shape"] = list(port.spatial_shape)
    _warn_of_shared_names(outputs)
    _warn_of_fixed_batch_size(recorded)
    program = Program(graph, piece.tensors, piece.manager.device)
    has_names = any(type(key) is not int for each in results for key in each.path)
    is_described = has_names or any(port.spatial_shape for port in inputs)
    return Exported(program, inputs, outputs) if is_described else Exported(program)


def _forward(model: nn.Module, *args: Any) -> Any:
    return model.forward(*args)


def trace_for_file(model: nn.Module, args: tuple[Any, ...]) -> Exported:
    try:
        with (
            TRACING,
            evaluating(model),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda" if torch.is_autocast_enabled() else "cpu", enabled=False),
        ):
            arguments = Arguments(args, {})
            return _export(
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
