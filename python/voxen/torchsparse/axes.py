"""Per-axis values, and the order of a kernel's offsets."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxen.torchsparse import dialect

Axes = tuple[int, ...]

ONES = (1, 1, 1)
ZEROS = (0, 0, 0)


def make_ntuple(x: Any, ndim: int) -> Axes:
    if type(x) is int:
        return (x,) * ndim
    given = x.reshape(-1).tolist() if getattr(x, "ndim", 0) else x
    values = tuple(given) if isinstance(given, (list, tuple)) else (given,) * ndim
    if len(values) != ndim or not all(hasattr(each, "__index__") for each in values):
        raise ValueError(f"expected one integer or {ndim} of them, not {x!r}")
    return tuple(map(int, values))


def per_axis(value: Any, name: str, least: int) -> Axes:
    """A layer's argument. A bool is the other dialect's `bias`, given by position."""
    values = make_ntuple(value, 3)
    if isinstance(value, bool) or min(values) < least:
        raise ValueError(f"{name} is {value!r}, but must be at least {least}; {dialect.hint()}")
    return values


def make_tensor(x: Any, dtype: torch.dtype, device: Any) -> Tensor:
    return torch.tensor(x, dtype=dtype, device=device)


def make_divisible(x: int, divisor: int) -> int:
    return -(-x // divisor) * divisor


@functools.lru_cache(maxsize=1024)
def centring(size: Axes) -> Axes:
    """The padding that centres a kernel. An even one reaches further up than down."""
    return tuple((k - 1) // 2 for k in size)


@functools.lru_cache(maxsize=1024)
def offsets_of(size: Axes, padding: Axes) -> Sequence[Axes]:
    """In the weights' order: x varies fastest if their number is odd, and z if it is even."""
    ranges = [range(-p, k - p) for k, p in zip(size, padding, strict=True)]
    if math.prod(size) % 2 == 0:
        return tuple(itertools.product(*ranges))
    return tuple(each[::-1] for each in itertools.product(*ranges[::-1]))


def get_kernel_offsets(
    size: Any, stride: Any = 1, dilation: Any = 1, device: Any = "cpu"
) -> Tensor:
    """int32 [volume, 3]."""
    size, stride, dilation = (make_ntuple(each, 3) for each in (size, stride, dilation))
    rows = [
        [x * s * d for x, s, d in zip(offset, stride, dilation, strict=True)]
        for offset in offsets_of(size, centring(size))
    ]
    return make_tensor(rows, torch.int32, device)
