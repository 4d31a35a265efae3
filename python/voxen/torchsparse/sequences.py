"""Running a convolution with the BatchNorm and ReLU after it as one step.

TorchSparse has no container of its own, so the convolution looks at its caller. If that is the loop
of nn.Sequential, the next modules are certain to get its result, and nothing else is. It then does
their work, and counts them in the result's `_ahead`, so that they pass the tensor on.
"""

from types import FrameType

from torch import nn

from voxen._core.norms import Epilogue, running_values
from voxen._core.runtime import is_plain
from voxen.torchsparse.rows import BatchNorm, ReLU

_LOOP = nn.Sequential.forward.__code__


def look_ahead(layer: nn.Module, caller: FrameType) -> Epilogue | None:
    """The epilogue of a layer without hooks that `caller` has called."""
    if caller.f_code is not _LOOP:
        return None
    sequence = caller.f_locals["self"]
    modules = [*sequence._modules.values(), None, None]
    if type(sequence).__iter__ is not nn.Sequential.__iter__ or modules.count(layer) != 1:
        return None
    index = modules.index(layer)
    norm, activation = modules[index + 1 : index + 3]
    values = running_values(norm) if is_plain(norm, BatchNorm) else None
    if values is None:
        return None
    return Epilogue(norm, values, None, is_plain(activation, ReLU))
