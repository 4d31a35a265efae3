"""Telling whether a model's result is a sparse tensor's dense(), at most reshaped."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from voxen._graph.recording import DenseCall, Recording
from voxen._graph.script import Step, ancestors
from voxen._graph.tensors import Traced


class Dense(NamedTuple):
    source: DenseCall
    layout: str
    shape: tuple[int, ...]  # Of one batch item.


def _replay(recording: Recording, step: Step, given: dict[Step, Any]) -> Any:
    """The step's value if others have those given. Raises LookupError if it needs more."""
    if step in given:
        return given[step]
    if step.is_early and step.is_plain and not given.keys() & ancestors([step]):
        return recording.evaluate(step)
    if step.function is None or step.is_needed:
        raise LookupError
    return step.function(*(_replay(recording, each, given) for each in step.args))


def _item_shape(
    recording: Recording, result: Step, start: Step, more_items: int
) -> tuple[int, ...] | None:
    """The calls after dense() run on a tensor without data. They must give a plain view of it."""
    call = recording.dense_calls[start]
    first, *others = (recording.step_of(size) for size in call.sizes)
    items, given = recording.evaluate(first), {step: recording.evaluate(step) for step in others}
    shape = [items + more_items, *(given[step] for step in others)]
    for step in recording.arguments if more_items else ():  # Any of these may be the batch size.
        if type(value := recording.evaluate(step)) is int and value == items:
            given.setdefault(step, shape[0])
    with recording.aside(), torch.inference_mode(False):
        blank = given[start] = torch.empty(shape, dtype=call.dtype, device="meta")
        try:
            view = _replay(recording, result, given)
        except (LookupError, RuntimeError):
            return None
        is_view = view is blank or (view._base is blank and view.is_contiguous())
        is_whole = view.numel() == blank.numel() and view.shape[:1] == blank.shape[:1]
        return tuple(view.shape[1:]) if is_view and is_whole else None


def find_dense(recording: Recording, result: Traced) -> Dense | None:
    """A batch of one item would hide work on the batch's axis, so a larger one is tried too."""
    if result.node is not None or result.step is None:
        return None
    starts = list(recording.dense_calls.keys() & ancestors([result.step]))
    if len(starts) != 1:
        return None
    call = recording.dense_calls[starts[0]]
    sizes = [recording.step_of(size) for size in call.sizes]
    if not all(each.is_early for each in sizes):
        return None
    is_fixed = not ancestors(sizes[:1]) & set(recording.arguments)
    shape = _item_shape(recording, result.step, starts[0], 0)
    if not shape or not (is_fixed or shape == _item_shape(recording, result.step, starts[0], 1)):
        return None
    return Dense(call, "channels_first" if call.channels_first else "channels_last", shape)
