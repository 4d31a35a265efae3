"""A graph as a network of the engine, on PyTorch's parameters and within its autograd."""

from __future__ import annotations

import functools
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from voxen import _engine
from voxen._core.functions import Gradients, empty_like
from voxen._core.maps import Manager, Map
from voxen._core.runtime import DTYPES, context_for
from voxen._core.symbols import TraceError
from voxen._graph.graph import Graph
from voxen.minkowski.manager import Field

Maps = Sequence[Map | Field]  # One for each input.

GRADIENTS, BATCH_STATISTICS = 1, 2  # The bits of a run's mode.
GRADIENT_ALIGNMENT = 64  # In elements, so that kernels can write each gradient in vectors.


def _sum_over_processes(
    groups: dict[int, Any], errors: list[BaseException], device: Any, node: int, data: bytearray
) -> bytes | None:
    try:
        values, group = torch.frombuffer(data, dtype=torch.float64), groups[node]
        shared = values if dist.get_backend(group) == "gloo" else values.to(device)
        dist.all_reduce(shared, group=group)
        return shared.cpu().numpy().tobytes()
    except BaseException as error:  # It cannot cross the engine, and is raised after it.
        errors.append(error)
        return None


def map_at(core: Manager, run: object, node: int) -> Map:
    return core.adopt(_engine.run_map(core.context, run, node))


class Program:
    """`tensors` are the graph's parameters and statistics, in its order.

    `groups` has the process group of each synchronized norm.
    """

    def __init__(
        self,
        graph: Graph,
        tensors: Sequence[Tensor],
        device: torch.device,
        groups: dict[int, Any] | None = None,
    ) -> None:
        self.graph, self.tensors, self.device = graph, list(tensors), device
        self.context = context_for(device)
        self._errors: list[BaseException] = []
        collective = groups and functools.partial(_sum_over_processes, groups, self._errors, device)
        nodes, outputs = [node.packed() for node in graph.nodes], array("i", graph.outputs)
        self.net = _engine.net_create(
            self.context, graph.dims, nodes, outputs.tobytes(), collective or None
        )
        self._declared = _engine.net_parameters(self.context, self.net)
        self.dtype = self.tensors[0].dtype if self.tensors else torch.float32
        self._addresses: list[int] = []
        self._frozen_for: Any = None
        self._has_frozen_norm = any(node.number("frozen") for node in graph.nodes)
        self.bind()
        self._lay_out_gradients()

    def _lay_out_gradients(self) -> None:
        """They are parts of one block, which takes one allocation."""
        nodes = {
            f"{node.name}.{suffix}": value
            for value, node in enumerate(self.graph.nodes)
            for suffix in node.suffixes()
        }
        self.trainable: list[Tensor] = []
        self._statistics: list[Tensor] = []
        self._views: list[tuple[Any, Any, int]] = []
        self._users: list[int] = []
        offsets, end = array("Q"), 0
        for tensor, (name, _, trainable) in zip(self.tensors, self._declared, strict=True):
            offsets.append(end * tensor.element_size())
            (self.trainable if trainable else self._statistics).append(tensor)
            if trainable:
                self._views.append((tensor.shape, tensor.stride(), end))
                self._users.append(nodes[name])
                end += -(-tensor.numel() // GRADIENT_ALIGNMENT) * GRADIENT_ALIGNMENT
        self._offsets, self._block_size = offsets.tobytes(), max(end, 1)
        self._reached: dict[tuple[bool, ...], list[bool]] = {}

    def _check(self) -> None:
        if self.dtype not in (torch.float32, torch.float64):
            raise TraceError(
                f"the parameters have dtype {self.dtype}; keep them in float32, with autocast"
            )
        for tensor, (name, shape, _) in zip(self.tensors, self._declared, strict=True):
            if tensor.dtype is not self.dtype or tensor.device != self.device:
                raise TraceError(
                    f"{name} is {tensor.dtype} on {tensor.device}, but the network runs with "
                    f"{self.dtype} on {self.device}"
                )
            if tensor.numel() != math.prod(shape) or not tensor.is_contiguous():
                raise TraceError(f"{name} is not a contiguous tensor of the shape {list(shape)}")

    def bind(self) -> None:
        """Follows parameters whose memory was replaced, or raises if they no longer fit."""
        addresses = list(map(Tensor.data_ptr, self.tensors))
        if addresses != self._addresses or (addresses and self.tensors[0].dtype is not self.dtype):
            self._check()
            packed = array("Q", addresses).tobytes()
            _engine.net_bind(self.context, self.net, packed, DTYPES.index(self.dtype))
            self._addresses, self._frozen_for = addresses, None

    def freeze(self, dtype: torch.dtype, stamp: Any) -> None:
        """Packs the weights, unless that was last done for the same type and stamp."""
        if self._frozen_for != (dtype, stamp):
            _engine.net_freeze(self.context, self.net, DTYPES.index(dtype))
            self._frozen_for = dtype, stamp

    def thaw(self) -> None:
        """Has the next bind() undo freeze()."""
        if self._frozen_for is not None:
            self._addresses, self._frozen_for = [], None

    def _engine_call(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(self.context, *arguments)
        except RuntimeError:
            if self._errors:
                raise self._errors.pop() from None
            raise

    def start(self, maps: Maps, features: Sequence[Tensor], mode: int) -> object:
        handles = tuple(each.handle for each in maps)
        return self._engine_call(_engine.net_forward, self.net, handles, tuple(features), mode)

    def outputs(self, run: object) -> tuple[Tensor, ...]:
        count = len(self.graph.outputs)
        return tuple(_engine.run_output(self.context, run, index) for index in range(count))

    def __call__(
        self, maps: Maps, features: Sequence[Tensor], batch_statistics: bool
    ) -> tuple[object, tuple[Tensor, ...]]:
        """The run and the outputs' features. Call bind() first."""
        mode = BATCH_STATISTICS if batch_statistics else 0
        features = [each.contiguous() for each in features]
        if not torch.is_grad_enabled():
            run = self.start(maps, features, mode)
            return run, self.outputs(run)
        tensors = [*features, *self.trainable]
        if any(each.requires_grad for each in tensors):
            mode |= GRADIENTS
        # The GPU gets its work first: autograd takes long over hundreds of parameters.
        run = self.start(maps, features, mode)
        reads_statistics = mode & GRADIENTS and (not batch_statistics or self._has_frozen_norm)
        statistics = self._copy_statistics() if reads_statistics else None
        return run, _Pass.apply(_Call(self, maps, mode, statistics, [run]), *tensors)

    def versions(self) -> list[int]:
        return [each._version for each in self.trainable]

    def _copy_statistics(self) -> Tensor | None:
        return torch.cat(self._statistics) if self._statistics else None

    def _set_statistics(self, copy: Tensor | None) -> None:
        if copy is not None:
            parts = copy.split([len(each) for each in self._statistics])
            for statistic, part in zip(self._statistics, parts, strict=True):
                statistic.data.copy_(part)

    def repeat(self, call: _Call, features: Sequence[Tensor]) -> object:
        """A run for a second backward pass, which leaves the running statistics as they are."""
        current = self._copy_statistics()
        self._set_statistics(call.statistics)
        try:
            return self.start(call.maps, features, call.mode)
        finally:
            self._set_statistics(current)

    def backward(
        self, run: object, grad_inputs: Gradients, grad_outputs: Gradients, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """The gradients of the wanted parameters that those outputs depend on."""
        block = torch.empty(self._block_size, dtype=self.dtype, device=self.device)
        self._engine_call(
            _engine.run_backward, run, grad_inputs, grad_outputs, block, self._offsets
        )
        given = tuple(grad is not None for grad in grad_outputs)
        if given not in self._reached:
            outputs = [value for value, has in zip(self.graph.outputs, given, strict=True) if has]
            nodes = self.graph.ancestors(outputs)
            self._reached[given] = [user in nodes for user in self._users]
        return [
            block.as_strided(*view) if needed and reached else None
            for view, needed, reached in zip(self._views, wanted, self._reached[given], strict=True)
        ]


@dataclass(slots=True)
class _Call:
    program: Program
    maps: Maps
    mode: int
    statistics: Tensor | None  # The running ones as the pass read them, if it did.
    runs: list[object]  # The one that has not gone backward yet.


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(*tensors[: len(call.maps)])
        if call.mode & GRADIENTS:  # Saving the parameters would check the same, but slowly.
            ctx.versions = call.program.versions()
        ctx.set_materialize_grads(False)
        return call.program.outputs(call.runs[0])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        call, wanted = ctx.call, ctx.needs_input_grad[1:]
        program, count = call.program, len(call.maps)
        features = ctx.saved_tensors
        if program.versions() != ctx.versions:
            raise RuntimeError(
                "a parameter was modified by an inplace operation since the forward pass; call "
                "backward() before the optimiser's step"
            )
        program.bind()
        run = call.runs.pop() if call.runs else program.repeat(call, features)
        grad_inputs = tuple(
            empty_like(each) if needed else None
            for each, needed in zip(features, wanted, strict=False)
        )
        grads = tuple(None if grad is None else grad.contiguous() for grad in grads)
        return None, *grad_inputs, *program.backward(run, grad_inputs, grads, wanted[count:])
