"""A model file's graph as a PyTorch module."""

from array import array
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from voxen._core.graph import Graph, Node
from voxen._core.operator import draw_seed
from voxen._core.runtime import autocast_dtype_of, eager
from voxen._core.symbols import THREAD
from voxen._deploy.ports import Port
from voxen._graph.program import Program, Setting, drawing_nodes, map_at
from voxen.minkowski.field import TensorField
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse


def _check_field(tensor: Any) -> Any:
    if not isinstance(tensor, TensorField):
        raise TypeError(f"input must be a TensorField, not {type(tensor).__name__}")
    return tensor._key._target


def _count_items(inputs: tuple[Any, ...], batch_size: int | None) -> int:
    found = max((int(each.C[:, 0].max()) + 1 for each in inputs if len(each)), default=0)
    if batch_size is not None and batch_size < found:
        raise ValueError(f"batch_size is {batch_size}, but there is a batch index {found - 1}")
    return found if batch_size is None else batch_size


class Network(nn.Module):
    """Takes a SparseTensor or a TensorField for each input, and returns one, or a tuple of them.

    `info` holds the file's preprocessing and classes, as the keywords of voxen.export(). `inputs`
    and `outputs` hold names, strides and shapes, if the file has them. A dense output is a plain
    tensor with `batch_size` items; by default the largest batch index says how many.
    """

    inputs: tuple[Port, ...] = ()  # For older pickles.
    outputs: tuple[Port, ...] = ()

    def __init__(
        self,
        graph: Graph,
        values: Mapping[str, Tensor],
        info: Mapping[str, Any],
        inputs: tuple[Port, ...] = (),
        outputs: tuple[Port, ...] = (),
    ) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self.info = dict(info)
        self._graph = graph
        self._inputs = [node for node in graph.nodes if node.op == "input"]
        self._fields = graph.fields()
        self._program: Program | None = None
        self._homes = [self._register(name, value) for name, value in values.items()]

    def _register(self, name: str, value: Tensor) -> tuple[nn.Module, str]:
        """Puts a tensor where state_dict() gives it that name."""
        *path, last = name.split(".")
        holder: Any = self
        for part in path:
            holder = holder._modules.get(part) or holder._modules.setdefault(part, nn.Module())
        table = holder._parameters if isinstance(value, nn.Parameter) else holder._buffers
        table[last] = value
        return holder, last

    def _bound(self, device: torch.device | None = None) -> Program:
        tensors: list[Any] = [
            holder._parameters[name] if name in holder._parameters else holder._buffers[name]
            for holder, name in self._homes
        ]
        device = tensors[0].device if tensors else device or torch.device("cpu")
        program = self._program
        if (
            program is None
            or program.device != device
            or any(
                a is not b or a.dtype is not dtype
                for a, b, (dtype, _) in zip(tensors, program.tensors, program.facts, strict=True)
            )
        ):
            program = self._program = Program(self._graph, tensors, device)
        program.bind()
        return program

    def program_for_file(self, example: Any) -> Program:
        return self._bound()

    def _features(self, tensor: Any, node: Node, program: Program) -> Tensor:
        features = tensor._F
        if features.device != program.device:
            raise ValueError(
                f"the input is on {features.device}, but the model is on {program.device}; move "
                "one of them with .to()"
            )
        is_fixed = "dtype" in node.attributes and node.number("dtype") >= 0
        dtype = None if is_fixed else autocast_dtype_of(features)
        return features if dtype is None else features.to(dtype)

    @eager
    def forward(self, *inputs: Any, batch_size: int | None = None) -> Any:
        if recording := THREAD.recording:
            raise recording.refusal("a loaded model is a graph of its own")
        if len(inputs) != len(self._inputs):
            raise TypeError(f"the model takes {len(self._inputs)} tensors, but got {len(inputs)}")
        maps = [
            _check_field(tensor) if node.number("field") else check_sparse(tensor)
            for tensor, node in zip(inputs, self._inputs, strict=True)
        ]
        manager, program = inputs[0]._manager, self._bound(inputs[0].device)
        features = [
            self._features(*pair, program) for pair in zip(inputs, self._inputs, strict=True)
        ]
        seeds = array("q")
        for node in drawing_nodes(self._graph) if self.training else ():
            seeds.extend((node, draw_seed(program.device)))
        run, outputs = program(maps, features, Setting(self.training, seeds.tobytes()))
        results = [
            inputs[self._fields[node]]._with(output)
            if node in self._fields
            else SparseTensor._on(output, manager, map_at(manager._core, run, node))
            for output, node in zip(outputs, self._graph.outputs, strict=True)
        ]
        dense = {index: port for index, port in enumerate(self.outputs) if port.layout != "sparse"}
        items = _count_items(inputs, batch_size) if dense else 0  # It waits for a GPU.
        for index, port in dense.items():
            results[index] = port.densify(results[index].F, results[index].C, items)
        return results[0] if len(results) == 1 else tuple(results)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_program": None}
