"""Attention within segments or patches."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxen import _engine
from voxen._core.observers import is_observed, refuse_observers
from voxen._core.runtime import autocast_dtype_of, check_floating, context_for, eager
from voxen._core.symbols import deferred, whole
from voxen.ops._indices import column
from voxen.ops._memory import remembered


class _Setting(NamedTuple):
    heads: int
    scale: float
    patch_size: int
    rotary_base: float

    def arguments(self, tensors: Any, trusted: bool) -> tuple[Any, ...]:
        """The context, and the members of a voxen_attention."""
        *inputs, starts, order, key_starts, positions = tensors
        patches = starts, order, self.patch_size, key_starts, trusted
        context = context_for(inputs[0].device)
        return context, *inputs, self.heads, self.scale, *patches, positions, self.rotary_base


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, setting: _Setting, trusted: bool, *tensors: Any) -> Tensor:
        queries, log_sums = tensors[0], None
        out = queries.new_empty(queries.shape)
        if any(ctx.needs_input_grad):
            wide = torch.promote_types(queries.dtype, torch.float32)
            log_sums = queries.new_empty((len(queries), setting.heads), dtype=wide)
        _engine.attend(*setting.arguments(tensors, trusted), out, log_sums)
        ctx.setting = setting
        ctx.save_for_backward(*tensors, out, log_sums)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_Gradient.apply(ctx.setting, grad, *ctx.saved_tensors), *[None] * 4


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, setting: _Setting, grad: Tensor, *saved: Any) -> tuple[Tensor, ...]:
        *tensors, out, log_sums = saved
        gradients = tuple(each.new_empty(each.shape) for each in tensors[:3])
        _engine.attend_gradient(*setting.arguments(tensors, True), out, log_sums, grad, *gradients)
        return gradients

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> None:
        raise RuntimeError("Voxen has no second derivative of attention")


def _blank_record(*_: Any) -> set[str]:
    return set()


def _read_positions(positions: Tensor | None) -> Tensor | None:
    if positions is None:
        return None
    if positions.requires_grad and torch.is_grad_enabled():
        raise RuntimeError("attention has no gradient for its positions; detach them")
    return positions if positions.dtype in (torch.float32, torch.int32) else positions.double()


def _like_queries(recording: Any, step: Any, queries: Tensor, *_: Any) -> Any:
    dtype = autocast_dtype_of(queries) or queries.dtype
    return recording.tensor(step, tuple(queries.shape), dtype, queries.device)


@deferred(_like_queries)
def _attend(*arguments: Any) -> Tensor:
    *inputs, starts, order, key_starts, positions, scale, patch_size, rotary_base = arguments
    queries, keys, _ = inputs
    if is_observed():
        refuse_observers(inputs)
    dtype = autocast_dtype_of(queries)
    flat = [(each if dtype is None else each.to(dtype)).flatten(1) for each in inputs]
    indices = {"starts": starts, "order": order, "key_starts": key_starts}
    columns = [column(index, name) for name, index in indices.items()]
    # The engine's check waits for the device, so each tensor has it once.
    records = {
        name: remembered(_blank_record, index, len(keys if name == "key_starts" else queries))
        for name, index in indices.items()
        if index is not None
    }
    trusted = all(name in record for name, record in records.items()) or (
        queries.is_cuda and torch.cuda.is_current_stream_capturing()
    )
    setting = _Setting(queries.shape[1], scale, patch_size, rotary_base)
    out: Tensor = _Attend.apply(setting, trusted, *flat, *columns, _read_positions(positions))
    for name, record in records.items():
        record.add(name)
    return out.view(queries.shape)


@eager
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    starts: Tensor,
    *,
    order: Tensor | None = None,
    patch_size: int = 0,
    key_starts: Tensor | None = None,
    scale: float | None = None,
    positions: Tensor | None = None,
    rotary_base: float = 10000,
) -> Tensor:
    """Softmax attention on tensors of the shape [rows, heads, channels], within segments.

    Segment s has the rows order[starts[s] : starts[s + 1]]; curve_order() gives both. With a
    `patch_size` it is cut into patches, and a short last one also sees the rows before it, up to
    that many. `key_starts` gives the keys segments of their own. `positions`, [rows, 3], rotate the
    queries and keys. docs/transformers.md has the details.
    """
    for name, each in ("queries", queries), ("keys", keys), ("values", values):
        check_floating(each)
        if each.ndim != 3 or each.shape[1:] != queries.shape[1:]:
            raise ValueError(
                f"{name} has the shape {list(each.shape)}; all three must be [rows, heads, "
                "channels], with the same heads and channels"
            )
    if scale is not None and not scale > 0:
        raise ValueError(f"scale is {scale}; it must be positive")
    numbers = float(scale or 0), min(whole(patch_size), 2**31 - 1), float(rotary_base)
    return _attend(queries, keys, values, starts, order, key_starts, positions, *numbers)
