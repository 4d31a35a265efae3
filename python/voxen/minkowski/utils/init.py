"""Initialisation of kernels."""

import math

import torch
from torch import Tensor


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He's normal initialisation of [volume, in, out].

    As by MinkowskiEngine, a kernel with two axes is read as [out, in], although it is [in, out].
    """
    if tensor.ndim not in (2, 3):
        raise ValueError(f"tensor has {tensor.ndim} axes, but a kernel has 2 or 3")
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode is {mode!r}; use 'fan_in' or 'fan_out'")
    volume, fan_in, fan_out = tensor.shape if tensor.ndim == 3 else (1, *tensor.shape[::-1])
    fan = volume * (fan_in if mode.lower() == "fan_in" else fan_out)
    gain = torch.nn.init.calculate_gain(nonlinearity, a)  # type: ignore[arg-type]
    with torch.no_grad():
        return tensor.normal_(0, gain / math.sqrt(fan))
