"""Lists of indices as the engine takes them."""

import torch
from torch import Tensor

from voxen._core.maps import as_int32


def column(index: Tensor | None, name: str) -> Tensor | None:
    if index is None:
        return None
    if index.ndim != 1 or index.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"{name} is {index.dtype} {list(index.shape)}, not a list of integers")
    return as_int32(index, name).contiguous()[:, None]
