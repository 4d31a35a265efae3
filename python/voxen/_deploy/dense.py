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


def _replay(recording: Recording, step: Step, start: Step, blank: torch.Tensor) -> Any:
    """The step's value if that of `start` is `blank`. Raises LookupError if it needs more."""
    if step is start:
        return blank
    if step.is_early and step.is_plain:
        return recording.evaluate(step)
    if step.function is None or step.is_needed:
        raise LookupError
    return step.function(*(_replay(recording, each, start, blank) for each in step.args))


def find_dense(recording: Recording, result: Traced) -> Dense | None:
    """The calls after dense() run on a tensor without data. They must give a plain view of it."""
    reached = ancestors([result.step] if result.node is None and result.step else [])
    starts = [step for step in recording.dense_calls if step in reached]
    if len(starts) != 1:
        return None
    call = recording.dense_calls[starts[0]]
    sizes = [recording.step_of(size) for size in call.sizes]
    if not all(each.is_early for each in sizes):
        return None
    shape = [recording.evaluate(each) for each in sizes]
    with recording.aside(), torch.inference_mode(False):
        blank = torch.empty(shape, dtype=call.dtype, device="meta")
        try:
            view = _replay(recording, result.step, starts[0], blank)  # type: ignore[arg-type]
        except (LookupError, RuntimeError):
            return None
        is_view = view is blank or (view._base is blank and view.is_contiguous())
        if not is_view or view.numel() != blank.numel() or view.shape[:1] != blank.shape[:1]:
            return None
        layout = "channels_first" if call.channels_first else "channels_last"
        return Dense(call, layout, tuple(view.shape[1:]))
