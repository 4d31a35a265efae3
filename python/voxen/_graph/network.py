"""A model file's graph as a PyTorch module."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from voxen._core.runtime import autocast_dtype_of, eager
from voxen._graph.graph import Graph
from voxen._graph.program import Program, map_at
from voxen._graph.torch_calls import active_recording
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse


class Network(nn.Module):
    """Takes a SparseTensor for each input, and returns one, or a tuple if it has more outputs.

    `info` holds the file's preprocessing and classes, as the keywords of voxen.export().
    """

    def __init__(self, graph: Graph, values: Mapping[str, Tensor], info: Mapping[str, Any]) -> None:
        super().__init__()
        self.info = dict(info)
        self._graph = graph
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
                a is not b or a.dtype is not program.dtype
                for a, b in zip(tensors, program.tensors, strict=True)
            )
        ):
            program = self._program = Program(self._graph, tensors, device)
        program.bind()
        return program

    def _features(self, tensor: SparseTensor, program: Program) -> Tensor:
        features = tensor._F
        if features.device != program.device:
            raise ValueError(
                f"the input is on {features.device}, but the model is on {program.device}; move "
                "one of them with .to()"
            )
        dtype = autocast_dtype_of(features)
        return features if dtype is None else features.to(dtype)

    @eager
    def forward(self, *inputs: SparseTensor) -> Any:
        if recording := active_recording():
            raise recording.refusal("a loaded model is a graph of its own")
        maps = [check_sparse(tensor) for tensor in inputs]
        expected = sum(node.op == "input" for node in self._graph.nodes)
        if len(inputs) != expected:
            raise TypeError(f"the model takes {expected} sparse tensors, but got {len(inputs)}")
        manager, program = inputs[0]._manager, self._bound(inputs[0].device)
        features = [self._features(tensor, program) for tensor in inputs]
        run, outputs = program(maps, features, self.training)
        results = tuple(
            SparseTensor._on(output, manager, map_at(manager._core, run, node))
            for output, node in zip(outputs, self._graph.outputs, strict=True)
        )
        return results[0] if len(results) == 1 else results

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_program": None}
