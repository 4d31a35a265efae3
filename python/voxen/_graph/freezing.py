"""Keeping a program's weights packed for as long as they are known not to have changed."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from voxen._graph.pieces import Runner
from voxen._graph.program import Program

_frozen: weakref.WeakSet[Program] = weakref.WeakSet()


def _thaw_stepped(optimizer: Optimizer, *_: Any) -> None:
    if not _frozen:
        return
    stepped = {id(each) for group in optimizer.param_groups for each in group["params"]}
    for program in list(_frozen):
        if not stepped.isdisjoint(map(id, program.trainable)):
            _thaw(program)


def _thaw(program: Program) -> None:
    _frozen.discard(program)
    program.thaw()


@functools.cache
def _follow_optimizers() -> None:
    """Fused ones, and those that write through `.data`, raise no tensor's version."""
    register_optimizer_step_post_hook(_thaw_stepped)


def refresh(runner: Runner, state: Sequence[torch.Tensor]) -> None:
    """Call it before each pass. Tensors made in inference mode have no version to go by."""
    program = runner.program
    if runner.trains or runner.has_gradients or any(map(torch.Tensor.is_inference, state)):
        if program in _frozen:
            _thaw(program)
            program.bind()
        return
    _follow_optimizers()
    _frozen.add(program)
    program.freeze(runner.dtype, [each._version for each in state])
