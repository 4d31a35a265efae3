"""Running any of the engine's operators on tensors, with gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from voxen import _engine
from voxen._core.graph import Graph, Node
from voxen._core.observers import (
    counts_flops,
    is_observed,
    refuse_observers,
    report_products,
)
from voxen._core.runtime import CPU, context_for
from voxen._core.symbols import THREAD

Gradients = tuple[Tensor | None, ...]
Collective = Callable[[int, Tensor], object]  # Sums a node's tensor over processes, in place.

GRADIENTS, TRAINING = 1, 2  # The bits of a run's mode.
CACHED_OPERATORS = 4096

_record = vars(torch._C._FunctionBase)["apply"]
_is_grad_enabled = torch.is_grad_enabled

layers_run = [0]  # The convolutions and poolings that have run one by one.


class Operator:
    """A node of the engine, and perhaps more that run as its epilogue.

    Each later node reads the one before it, and an "add" also the last input. A node that acts
    otherwise in training has the attribute "frozen".
    """

    def __init__(self, channels: Sequence[int], *steps: tuple[str, dict[str, Any]]) -> None:
        self.input_channels, self.steps = channels, steps
        nodes = [Node("input", "", [], {"channels": width}) for width in channels]
        residuals = [len(channels) - 1] * sum(op == "add" for op, _ in steps[1:])
        operands = list(range(len(channels) - len(residuals)))
        for op, attributes in steps:
            added = residuals if op == "add" and len(nodes) > len(channels) else []
            nodes.append(Node(op, str(len(nodes)), operands + added, attributes))
            operands = [len(nodes) - 1]
        context = context_for(CPU)
        self.nodes, self.net = nodes, Graph(1, nodes, operands).create(context)
        self.parameters = _engine.net_parameters(context, self.net)
        values = _engine.net_values(context, self.net)
        self.channels = [width for width, _ in values]
        self.is_linear = all(is_linear for _, is_linear in values[len(channels) :])
        self.trains = any(attributes.get("frozen") is False for _, attributes in steps)
        self.draws = self.trains and any("probability" in attributes for _, attributes in steps)
        self.is_layer = steps[0][0] in ("conv", "channelwise", "pool")
        self.mode = TRAINING if self.trains else 0


@functools.lru_cache(CACHED_OPERATORS)
def operator(op: str, *channels: int, **attributes: Any) -> Operator:
    """For inputs with these channels. docs/networks.md lists the attributes.

    Maps come with each call, so a window is only its number of offsets, as "size".
    """
    return Operator(channels, (op, attributes))


def draw_seed(device: torch.device) -> int:
    """From PyTorch's generator for the CPU, which torch.manual_seed() and checkpointing set."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a CUDA graph would repeat one dropout mask for ever; use torch.nn.functional.dropout "
            "outside voxen.compile while capturing"
        )
    return int(torch.empty((), dtype=torch.int64, device=CPU).random_())


def apply(
    op: Operator,
    tensors: tuple[Tensor, ...],
    maps: Any = None,
    rows: int = -1,
    collective: Collective | None = None,
) -> Tensor:
    """`tensors` are the inputs and then the parameters. The result has `rows` rows along `maps`."""
    if THREAD.recording is not None:
        return THREAD.recording.apply(op, tensors, maps, collective)
    if maps is None:
        context, handles = context_for(tensors[0].device), None
    else:
        context, handles = maps.context, maps.handles
    layers_run[0] += op.is_layer
    seed = draw_seed(tensors[0].device) if op.draws else 0
    counted = is_observed() and _meet_observers(op, tensors, maps)
    if not _is_grad_enabled() or not (tensors[0].requires_grad or len(tensors) > 1):
        return _engine.apply(context, op.net, handles, op.mode, seed, collective, rows, tensors)
    # Function.apply spends as long on checks for torch.func as a kernel launch takes.
    out = _record(_Apply, (op, context, handles, seed, collective, rows), *tensors)
    if counted and out.grad_fn is not None:
        gradients = tensors[0].requires_grad + tensors[len(op.input_channels)].requires_grad
        out.grad_fn.register_hook(lambda *_: report_products(gradients * counted))
    return out


def _meet_observers(op: Operator, tensors: tuple[Tensor, ...], maps: Any) -> int:
    """The multiply-adds of a product, if they are being counted."""
    refuse_observers(tensors)
    name, attributes = op.steps[0]
    if name not in ("conv", "channelwise", "linear") or not counts_flops():
        return 0
    features, volume = tensors[0], attributes.get("size", 1)
    pairs = len(features) if maps is None else (maps.neighbours(volume, features.device) >= 0).sum()
    count = int(pairs) * tensors[len(op.input_channels)].numel() // volume
    report_products(count)
    return count


def _forward(call: Any, mode: int, tensors: tuple[Tensor, ...]) -> Any:
    op, context, handles, seed, collective, rows = call
    return _engine.apply(context, op.net, handles, op.mode | mode, seed, collective, rows, tensors)


def _backward(call: Any, kept: Any, rows: list[int], grad: Tensor, wanted: Any) -> Any:
    op, context, handles, seed, collective, _ = call
    mode = op.mode | GRADIENTS
    return _engine.apply_backward(
        context, op.net, handles, mode, seed, collective, kept, rows, grad, wanted
    )


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, *tensors: Tensor) -> Tensor:
        if True not in ctx.needs_input_grad:
            return _forward(call, 0, tensors)
        out, kept, rows = _forward(call, GRADIENTS, tensors)
        ctx.save_for_backward(*kept)
        ctx.call = call, rows
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        call, rows = ctx.call
        wanted = ctx.needs_input_grad[1:]
        if _is_grad_enabled():
            return None, *_Gradient.apply((call, rows, wanted), grad, *ctx.saved_tensors)
        return None, *_backward(call, ctx.saved_tensors, rows, grad, wanted)


class _Gradient(torch.autograd.Function):
    """The backward pass, when that is itself differentiated."""

    @staticmethod
    def forward(ctx: Any, setting: Any, grad: Tensor, *kept: Tensor) -> Gradients:
        call, rows, wanted = ctx.setting = setting
        ctx.save_for_backward(grad, *kept)
        ctx.set_materialize_grads(False)
        return tuple(_backward(call, kept, rows, grad, wanted))

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> Gradients:
        call, rows, _ = ctx.setting
        op, (grad, *kept) = call[0], ctx.saved_tensors
        if not op.is_linear:
            names = " and ".join(name for name, _ in op.steps)
            raise RuntimeError(
                f"Voxen has no second derivative of {names}; it has those of convolution, sum and "
                "average pooling, added broadcasts, quantization, slicing and interpolation"
            )
        shapes = [each.shape for each in kept] or list(zip(rows, op.input_channels, strict=True))
        likes = kept or [grad] * len(shapes)
        changes = [
            like.new_zeros(shape) if change is None else change
            for change, like, shape in zip(given, likes, shapes, strict=True)
        ]
        if not kept:
            return None, _Apply.apply(call, *changes)
        # A product, which is linear in its features and in its weights by turns.
        features, weights, *bias = kept
        through_features = _Apply.apply(call, changes[0], weights, *changes[2:])
        through_weights = _Apply.apply(call, features, changes[1], *map(torch.zeros_like, bias))
        wanted = True, True, *[False] * len(bias)
        crossed = _Gradient.apply((call, rows, wanted), grad, *changes)
        return None, through_features + through_weights, *crossed
