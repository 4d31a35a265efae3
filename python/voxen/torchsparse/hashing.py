"""Hashes of coordinates, and finding them again.

The values are those of TorchSparse's CUDA kernels: programs sort their voxels by them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxen._core.symbols import deferred
from voxen.torchsparse import dialect

# Those of 64-bit FNV-1a, which here takes a coordinate in place of a byte.
_BASIS, _PRIME = 0xCBF29CE484222325 - 2**64, 0x100000001B3


def check_int32(values: Tensor, name: str, columns: int) -> None:
    if values.dtype is not torch.int32:
        raise TypeError(f"{name} has dtype {values.dtype}; convert it with .int()")
    if values.shape[1:] != (columns,):
        raise ValueError(f"{name} has the shape {list(values.shape)}, not [N, {columns}]")


def fnv(columns: Sequence[Tensor]) -> Tensor:
    """Of int32 columns that broadcast."""
    state: Any = _BASIS
    for column in columns:
        state = ((column.long() & 0xFFFFFFFF) ^ state) * _PRIME
    return state


def _like_hashes(recording: Any, step: Any, coords: Tensor, offsets: Tensor | None) -> Any:
    shape = coords.shape[:1] if offsets is None else (offsets.shape[0], coords.shape[0])
    return recording.tensor(step, shape, torch.int64, coords.device)


@deferred(_like_hashes)
def _hash(coords: Tensor, offsets: Tensor | None) -> Tensor:
    check_int32(coords, "coords", 4)
    columns, spatial = list(coords.unbind(1)), dialect.spatial_columns()
    if offsets is not None:
        check_int32(offsets, "offsets", 3)
        columns[spatial] = (coords[:, spatial] + offsets[:, None]).unbind(2)
    hashes = fnv(columns)
    return (hashes >> 60 & 15) ^ (hashes & (2**60 - 1)) if dialect.is_legacy else hashes


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """int64 [N], or with `offsets` [K, N] for each site moved by each of them."""
    return _hash(coords, offsets)


def look_up(queries: Tensor, keys: Tensor, values: Tensor, absent: int) -> Tensor:
    """The value of each query's first match among the sorted keys."""
    if len(keys) == 0:
        return values.new_full(queries.shape, absent)
    places = torch.searchsorted(keys, queries.contiguous()).clamp_(max=len(keys) - 1)
    return values[places].masked_fill_(keys[places] != queries, absent)


def _index_dtype() -> torch.dtype:
    return torch.int64 if dialect.is_legacy else torch.int32


def _like_queries(recording: Any, step: Any, queries: Tensor, _: Tensor) -> Any:
    return recording.tensor(step, queries.shape, _index_dtype(), queries.device)


@deferred(_like_queries)
def _query(queries: Tensor, references: Tensor) -> Tensor:
    keys, rows = references.sort(stable=True)
    return look_up(queries, keys, rows.to(_index_dtype()), -1)


def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    """The first place of each query among the references, or -1."""
    return _query(queries, references)
