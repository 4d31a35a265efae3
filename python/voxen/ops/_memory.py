"""Remembering what was made from an index tensor, for as long as that lives and stays the same."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from voxen._core.runtime import stream_reader

T = TypeVar("T")

_MOST_PER_TENSOR = 4

# By the id of the tensor that owns the elements, since models make new views of it for each call.
_known: dict[int, tuple[weakref.ref[Tensor], int, dict[Hashable, Any]]] = {}

_stream_of = functools.cache(stream_reader)


def _entries(index: Tensor) -> dict[Hashable, Any]:
    base = index._base
    base = index if base is None else base
    number, version = id(base), index._version
    known = _known.get(number)
    if known is None or known[1] != version or known[0]() is not base:
        forget = functools.partial(_known.pop, number)
        known = _known[number] = weakref.ref(base, forget), version, {}
    return known[2]


def remembered(make: Callable[..., T], index: Tensor, *arguments: Hashable) -> T:
    """make(index, *arguments), whose result must not refer to `index`.

    PyTorch counts the writes to a tensor. NumPy's are not counted, so on the CPU the values are
    compared too. A result serves only the stream that made it, which orders its use and release.
    """
    on_gpu = index.is_cuda
    # Inference tensors count no writes, and a CUDA graph must read the index in each replay.
    if index.is_inference() or (on_gpu and torch.cuda.is_current_stream_capturing()):
        return make(index, *arguments)
    stream = _stream_of(index.get_device())() if on_gpu else None
    key = make, arguments, stream, index.data_ptr(), index.shape, index.stride(), index.dtype
    entries = _entries(index)
    entry = entries.get(key)
    if entry is None or not (on_gpu or torch.equal(entry[1], _stored(index))):
        if len(entries) >= _MOST_PER_TENSOR:
            entries.clear()
        entry = entries[key] = make(index, *arguments), None if on_gpu else _stored(index).clone()
    made: T = entry[0]
    return made


def _stored(index: Tensor) -> Tensor:
    """Without the repeats that expand() gives."""
    return index[tuple(slice(None if stride else 1) for stride in index.stride())]
