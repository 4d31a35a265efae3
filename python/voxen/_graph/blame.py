"""Saying where in a model a trace failed."""

import inspect
import itertools
import linecache
import os
import traceback
from collections.abc import Iterable
from types import FrameType

import torch
from torch import nn

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)

Frames = Iterable[tuple[FrameType, int]]


def blame(model: nn.Module, reason: str, error: BaseException | None = None) -> str:
    """The reason, with the innermost submodule and the innermost line of the model's own code.

    They are those of the caller, or of the place where `error` was raised.
    """
    frames: Frames = (
        traceback.walk_stack(inspect.currentframe())
        if error is None
        else reversed(list(traceback.walk_tb(error.__traceback__)))
    )
    paths = {id(vars(module)): name for name, module in model.named_modules()}
    module = line = ""
    for frame, number in frames:
        code = frame.f_code
        if code.co_name == "_call_model" and code.co_filename.startswith(_LIBRARIES):
            break
        owner = frame.f_locals.get("self")
        if not module and issubclass(type(owner), nn.Module) and paths.get(id(vars(owner))):
            module = f", in its submodule {paths[id(vars(owner))]!r}"
        if not line and not code.co_filename.startswith(_LIBRARIES):
            text = linecache.getline(code.co_filename, number).strip()
            line = f"\n  {code.co_filename}:{number}: {text}"
    return f"{reason}{module}{line}"


def callers_level() -> int:
    """The stack level, for a warning, of the user's code that has called the model."""
    frames = traceback.walk_stack(inspect.currentframe())
    own = (frame.f_code.co_filename.startswith(_LIBRARIES) for frame, _ in frames)
    return sum(1 for _ in itertools.takewhile(bool, own))
