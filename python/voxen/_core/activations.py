"""Element-wise functions."""

import enum

from torch import Tensor

from voxen._core.operator import apply, operator


class Activation(enum.IntEnum):
    LINEAR = 0
    SIGMOID = 1
    TANH = 2
    LEAKY_RELU = 3
    ELU = 4
    GELU = 5
    SILU = 6
    SOFTPLUS = 7
    CLAMP = 8
    STEP = 9
    GELU_TANH = 10


def activate(features: Tensor, function: Activation, a: float = 0, b: float = 0) -> Tensor:
    op = operator("activation", int(features.shape[1]), function=function, a=a, b=b)
    return apply(op, (features,))
