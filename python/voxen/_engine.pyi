from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

Handle: TypeAlias = object
Axes: TypeAlias = Sequence[int]

version: str
cuda_version: int

def context_create(
    gpu: int,
    device: torch.device,
    setting: Callable[[], int],
    wants_tf32: Callable[[], bool],
    empty: Callable[[int, int, torch.dtype], Tensor],
    empty_like: Callable[[Tensor], Tensor],
    new_block: Callable[[int], torch.UntypedStorage],
    dtypes: tuple[torch.dtype, ...],
    out_of_memory: type[BaseException],
    tensor_class: type[Tensor],
    exchange: object,
    /,
) -> Handle: ...
def context_after_fork(context: Handle, /) -> None: ...
def context_description(context: Handle, /) -> str: ...
def manager_create(context: Handle, dims: int, /) -> Handle: ...
def manager_find(context: Handle, manager: Handle, stride: Axes, id: str, /) -> Handle | None: ...
def map_key(context: Handle, map: Handle, /) -> tuple[tuple[int, ...], str]: ...
def map_rows(context: Handle, map: Handle, /) -> int: ...
def map_coordinates(context: Handle, map: Handle, /) -> Tensor: ...
def map_insert_within(
    context: Handle, manager: Handle, points: Tensor, batches: int, shape: Axes
) -> tuple[Handle, Handle]: ...
def map_stride(context: Handle, map: Handle, stride: Axes, /) -> Handle: ...
def point_map_read(context: Handle, point_map: Handle, part: str, /) -> Tensor: ...

# The other functions take the arguments that extension/maps.c and operators.c list.
def __getattr__(name: str) -> Callable[..., Any]: ...
