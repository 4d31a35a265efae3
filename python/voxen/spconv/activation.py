"""A layer's `act_type`."""

import enum
from typing import Any

from torch import Tensor
from torch.nn import functional


class Activation(enum.IntEnum):
    """As cumm's tensorview.gemm.Activation, whose members are taken too."""

    None_ = 0
    ReLU = 1
    Sigmoid = 2
    LeakyReLU = 3


def activated(features: Tensor, act_type: Any, alpha: float) -> Tensor:
    name = getattr(act_type, "name", act_type)
    if name in (None, "None_"):
        return features
    if name == "ReLU":
        return features.relu()
    if name == "Sigmoid":
        return features.sigmoid()
    if name == "LeakyReLU":
        return functional.leaky_relu(features, alpha)
    raise ValueError(f"act_type is {act_type!r}; use one of {list(Activation.__members__)}")
