"""A graph as a network of the engine, on PyTorch's parameters and within its autograd."""

from __future__ import annotations

import functools
import operator
import warnings
import weakref
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeGuard

import torch
from torch import Tensor

from voxen import _engine
from voxen._core.graph import Graph
from voxen._core.maps import Field, Manager, Map
from voxen._core.observers import counts_flops, is_observed, refuse_observers
from voxen._core.operator import GRADIENTS, TRAINING, Collective, Gradients
from voxen._core.runtime import DTYPES, context_for
from voxen._core.symbols import TraceError

Maps = Sequence[Map | Field]  # One for each input.

FLOAT_DTYPES = DTYPES[:4]
GRADIENT_ALIGNMENT = 64  # In elements, so that kernels can write each gradient in vectors.


class GraphModule(Protocol):
    """A module that runs a program of its own, so that there is nothing to trace."""

    def forward(self, *args: Any, **kwargs: Any) -> Any: ...

    def program_for_file(self, example: Any) -> Program: ...


def is_graph(module: object) -> TypeGuard[GraphModule]:
    return hasattr(module, "program_for_file")


class Setting(NamedTuple):
    """What one pass takes besides its inputs. The bytes are records of int64: a node and then..."""

    trains: bool
    seeds: bytes = b""  # its seed;
    uppers: bytes = b""  # its attribute "upper".
    collective: Collective | None = None
    recomputes: bool = False  # Keep nothing for the backward pass, which then runs forward again.


def map_at(core: Manager, run: object, node: int) -> Map:
    return core.adopt(_engine.run_map(core.context, run, node))


def drawing_nodes(graph: Graph) -> list[int]:
    """Those that need a seed in training."""
    nodes = enumerate(graph.nodes)
    return [i for i, node in nodes if "probability" in node.attributes or node.op == "attention"]


class Program:
    """`tensors` are the graph's parameters and statistics, in its order."""

    def __init__(self, graph: Graph, tensors: Sequence[Tensor], device: torch.device) -> None:
        refuse_observers()  # A tracer's parameters have no memory to bind.
        self.graph, self.tensors, self.device = graph, list(tensors), device
        self.context = context_for(device)
        self.net = graph.create(self.context)
        self._declared = _engine.net_parameters(self.context, self.net)
        self.facts = [(each.dtype, each.shape) for each in self.tensors]
        self._matrices = [each for each in self.tensors if each.ndim > 1]
        self._addresses: list[int] = []
        self._frozen_for: Any = None
        self._has_frozen_norm = any(node.number("frozen") for node in graph.nodes)
        self.bind()
        self._lay_out_gradients()

    def _lay_out_gradients(self) -> None:
        """They are parts of one block for each type, which takes one allocation."""
        self.trainable: list[Tensor] = []
        self._statistics: list[Tensor] = []
        self._views: list[tuple[int, tuple[Any, Any, int]]] = []
        self._users: list[int] = []
        offsets, self._block_sizes = array("Q"), [0] * len(FLOAT_DTYPES)
        for tensor, (_, _, trainable, node) in zip(self.tensors, self._declared, strict=True):
            block = FLOAT_DTYPES.index(tensor.dtype)
            end = self._block_sizes[block]
            offsets.append(end * tensor.element_size())
            (self.trainable if trainable else self._statistics).append(tensor)
            if trainable:
                self._views.append((block, (tensor.shape, tensor.stride(), end)))
                self._users.append(node)
                padded = -(-tensor.numel() // GRADIENT_ALIGNMENT) * GRADIENT_ALIGNMENT
                self._block_sizes[block] += padded
        self._offsets = offsets.tobytes()
        inputs = [value for value, node in enumerate(self.graph.nodes) if not node.inputs]
        self._users[:0] = inputs  # So one node for each tensor that may have a gradient.
        self._varying: dict[tuple[bool, ...], list[bool]] = {}
        self._reached: dict[tuple[bool, ...], list[bool]] = {}

    def _check(self) -> None:
        for tensor, facts, (name, shape, *_) in zip(
            self.tensors, self.facts, self._declared, strict=True
        ):
            if tensor.dtype not in FLOAT_DTYPES or tensor.device != self.device:
                raise TraceError(
                    f"{name} is {tensor.dtype} on {tensor.device}, "
                    f"but the network runs on {self.device}"
                )
            if (tensor.dtype, tensor.shape) != facts:
                raise TraceError(f"{name} has changed its type or shape")
            if tensor.numel() != torch.Size(shape).numel() or not tensor.is_contiguous():
                raise TraceError(f"{name} is not a contiguous tensor of the shape {list(shape)}")
        if len({dtype is torch.float64 for dtype, _ in self.facts}) > 1:
            raise TraceError("only some of its parameters are float64")

    def bind(self) -> None:
        """Follows parameters whose memory was replaced, or raises if they no longer fit."""
        addresses = list(map(Tensor.data_ptr, self.tensors))
        if (
            addresses != self._addresses
            or (addresses and self.tensors[0].dtype is not self.facts[0][0])
            or not all(map(Tensor.is_contiguous, self._matrices))
        ):
            self._check()
            dtypes = array("Q", [DTYPES.index(dtype) for dtype, _ in self.facts])
            _engine.net_bind(
                self.context, self.net, array("Q", addresses).tobytes(), dtypes.tobytes()
            )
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

    def start(self, maps: Maps, features: Sequence[Tensor], mode: int, setting: Setting) -> object:
        handles = tuple(each.handles for each in maps)
        lent = setting.seeds, setting.uppers, setting.collective
        return _engine.net_forward(self.context, self.net, handles, tuple(features), mode, *lent)

    def outputs(self, run: object) -> tuple[Tensor, ...]:
        return tuple(_engine.run_outputs(self.context, run))

    def __call__(
        self, maps: Maps, features: Sequence[Tensor], setting: Setting
    ) -> tuple[object, tuple[Tensor, ...]]:
        """The run and the outputs' features. Call bind() first."""
        if is_observed():
            refuse_observers(features)
            if counts_flops():
                warnings.warn(
                    "FlopCounterMode leaves out this model, which is one graph; count one that is "
                    "made of a front end's layers",
                    stacklevel=1,
                )
        mode = TRAINING if setting.trains else 0
        features = [each.contiguous() for each in features]
        if not torch.is_grad_enabled():
            run = self.start(maps, features, mode, setting)
            return run, self.outputs(run)
        tensors = [*features, *self.trainable]
        if any(each.requires_grad for each in tensors):
            mode |= GRADIENTS
        # The GPU gets its work first: autograd takes long over hundreds of parameters.
        run = self.start(maps, features, mode, setting)
        reads_statistics = mode & GRADIENTS and (not setting.trains or self._has_frozen_norm)
        statistics = self._copy_statistics() if reads_statistics else None
        if not mode & GRADIENTS:
            return run, self.outputs(run)
        call = _Call(self, maps, mode, setting, statistics, [run], [])
        outputs = _Pass.apply(call, *tensors)
        if setting.recomputes:
            call.runs.clear()
        inner = (outputs[index] for index in self.inner_outputs)
        call.inner += [_Inner(each) for each in inner if each.grad_fn is not None]
        return run, outputs

    def constant_outputs(self, outputs: Sequence[Tensor], needs: tuple[bool, ...]) -> list[Tensor]:
        """Those that depend on no input or parameter that needs a gradient."""
        if needs not in self._varying:
            sources = {node for node, need in zip(self._users, needs, strict=True) if need}
            reached = (self.graph.ancestors([output]) for output in self.graph.outputs)
            self._varying[needs] = [not sources.isdisjoint(each) for each in reached]
        pairs = zip(outputs, self._varying[needs], strict=True)
        return [each for each, varies in pairs if not (varies and each.is_floating_point())]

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
            return self.start(call.maps, features, call.mode, call.setting)
        finally:
            self._set_statistics(current)

    def backward(
        self,
        call: _Call,
        run: object,
        grad_inputs: Gradients,
        grad_outputs: Gradients,
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        """The gradients of the wanted parameters."""
        blocks = tuple(
            torch.empty(size, dtype=dtype, device=self.device) if size else None
            for size, dtype in zip(self._block_sizes, FLOAT_DTYPES, strict=True)
        )
        gradients = grad_inputs, grad_outputs, blocks, self._offsets
        _engine.run_backward(self.context, run, *gradients, call.setting.collective)
        return [
            blocks[block].as_strided(*view) if needed else None  # type: ignore[union-attr]
            for (block, view), needed in zip(self._views, wanted, strict=True)
        ]

    def reached(self, grad_outputs: Gradients) -> list[bool]:
        """Of the inputs and the trainable parameters, those that these gradients come to."""
        given = tuple(grad is not None for grad in grad_outputs)
        if given not in self._reached:
            outputs = [value for value, has in zip(self.graph.outputs, given, strict=True) if has]
            nodes = self.graph.ancestors(outputs)
            self._reached[given] = [user in nodes for user in self._users]
        return self._reached[given]

    @functools.cached_property
    def inner_outputs(self) -> list[int]:
        """The indices of the outputs that later ones are computed from."""
        graph = self.graph
        read = graph.ancestors(
            [each for value in graph.outputs for each in graph.nodes[value].inputs]
        )
        return [index for index, value in enumerate(graph.outputs) if value in read]


class _Inner:
    """Notices that someone wants to see an output's whole gradient, which autograd lacks."""

    def __init__(self, output: Any) -> None:
        self._output = weakref.ref(output)
        # As register_hook() does it. The hooks outlive the tensor.
        self._hooks = output._backward_hooks = OrderedDict[Any, Any]()
        output.grad_fn._register_hook_dict(output)

    def is_watched(self) -> bool:
        output = self._output()
        own = (hook for hook in self._hooks.values() if not _is_pytorchs(hook))
        return any(own) or (output is not None and output.retains_grad)


def _is_pytorchs(hook: Any) -> bool:
    """Such as FSDP's, which only learn that the backward pass has begun."""
    return str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith("torch.dist")


@dataclass(slots=True)
class _Call:
    program: Program
    maps: Maps
    mode: int
    setting: Setting
    statistics: Tensor | None  # The running ones as the pass read them, if it did.
    runs: list[object]  # The one that has not gone backward yet.
    inner: list[_Inner]


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(*tensors[: len(call.maps)])
        ctx.versions = call.program.versions()  # Saving the parameters would be slower.
        ctx.set_materialize_grads(False)
        outputs = call.program.outputs(call.runs[0])
        ctx.mark_non_differentiable(
            *call.program.constant_outputs(outputs, ctx.needs_input_grad[1:])
        )
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        call, features = ctx.call, ctx.saved_tensors
        program, count = call.program, len(call.maps)
        reached, versions = program.reached(grads), program.versions()
        wanted = list(map(operator.and_, ctx.needs_input_grad[1:], reached))
        if any(each.is_watched() for each in call.inner):
            raise RuntimeError(
                "a tensor that a compiled model returned has a hook or retain_grad(), but later "
                "layers of its graph read it too, and their gradient does not pass through it; "
                "compile the layers before it and those after it separately"
            )
        pairs = zip(versions, ctx.versions, reached[count:], strict=True)
        if versions != ctx.versions and any(now != then and used for now, then, used in pairs):
            raise RuntimeError(
                "a parameter was modified by an inplace operation since the forward pass; call "
                "backward() before the optimiser's step"
            )
        with torch.no_grad():
            program.bind()
            run = call.runs.pop() if call.runs else program.repeat(call, features)
            grad_inputs = tuple(
                torch.empty_like(each) if needed else None
                for each, needed in zip(features, wanted, strict=False)
            )
            given = tuple(None if grad is None else grad.contiguous() for grad in grads)
            found = *grad_inputs, *program.backward(call, run, grad_inputs, given, wanted[count:])
        if torch.is_grad_enabled():
            found = _Final.apply(found, *grads, *features, *program.trainable)
        return None, *found


class _Final(torch.autograd.Function):
    """Makes gradients depend on all that they do, so that no route can differentiate them."""

    @staticmethod
    def forward(ctx: Any, gradients: Gradients, *_: Tensor | None) -> Gradients:
        return tuple(None if each is None else each.clone() for each in gradients)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Gradients:
        raise RuntimeError(
            "a compiled or loaded model has no second derivative; run it without voxen.compile"
        )
