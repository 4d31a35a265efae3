"""Running a convolution with the BatchNorm and ReLU after it as one step.

TorchSparse has no container of its own, so the convolution looks at its caller. If that is the loop
of nn.Sequential, the next modules are certain to get its result, and nothing else is. It then does
their work, and lists them in the result's `_ahead`, so that they pass the tensor on.
"""

from types import FrameType
from typing import Any

from torch import nn

from voxen._core.norms import Epilogue, running_values
from voxen._core.runtime import is_plain
from voxen.torchsparse.rows import BatchNorm, ReLU

_LOOP = nn.Sequential.forward.__code__
_CALLS = {
    getattr(nn.Module, name).__code__
    for name in ("_call_impl", "_wrapped_call_impl")
    if hasattr(nn.Module, name)
}


def _calling_sequence(frame: FrameType | None) -> Any:
    while frame is not None and frame.f_code in _CALLS:
        frame = frame.f_back
    if frame is None or frame.f_code is not _LOOP:
        return None
    sequence = frame.f_locals["self"]
    return sequence if type(sequence).__iter__ is nn.Sequential.__iter__ else None


def look_ahead(layer: nn.Module, caller: FrameType) -> tuple[Epilogue | None, tuple[Any, ...]]:
    """The epilogue of a layer without hooks whose forward() `caller` called, and its modules."""
    sequence = _calling_sequence(caller)
    modules = [] if sequence is None else [*sequence._modules.values(), None, None]
    if modules.count(layer) != 1:
        return None, ()
    index = modules.index(layer)
    norm, activation = modules[index + 1 : index + 3]
    values = running_values(norm) if is_plain(norm, BatchNorm) else None
    if values is None:
        return None, ()
    has_relu = is_plain(activation, ReLU)
    return Epilogue(norm, values, None, has_relu), (norm, activation) if has_relu else (norm,)
