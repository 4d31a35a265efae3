"""The argument `out`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from voxen._core.symbols import deferred, whole


@deferred(lambda *_: None, plain=True, timeless=True, needed=True)
def _check_shape(shape: Sequence[int], expected: Sequence[int]) -> None:
    if tuple(shape) != tuple(expected):
        raise ValueError(f"out has the shape {list(shape)}, but the result has {list(expected)}")


def check_out(out: Tensor, result: Tensor) -> None:
    """PyTorch would broadcast and convert the result without a word."""
    if out.dtype is not result.dtype or out.device != result.device:
        raise TypeError(
            f"out is {out.dtype} on {out.device}, but src is {result.dtype} on {result.device}"
        )
    _check_shape(tuple(out.shape), tuple(result.shape))


def size_along(dim: int, out: Tensor | None, dim_size: Any) -> int | None:
    """That of the result, if the caller has given it. `out` overrules `dim_size`."""
    if out is not None:
        return out.shape[dim]
    return None if dim_size is None else whole(dim_size)
