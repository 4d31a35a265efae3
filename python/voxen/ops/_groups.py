"""Which rows belong together, as an index or a list of offsets says, in the engine's terms.

The engine reads these arrays unchecked, so each is made here by a call that keeps it in range. None
is the user's own tensor, which may change before the backward pass.
"""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from voxen import _engine
from voxen._core.maps import PointMap
from voxen._core.observers import is_observed, refuse_observers
from voxen._core.runtime import context_for

_SHARED_NUMBERS = 2**21


def borrowing_map(
    shape: tuple[int, int],
    device: torch.device,
    voxels: Tensor | None,
    weights: Tensor | None = None,
    lists: tuple[Tensor, Tensor] | tuple[None, None] = (None, None),
) -> PointMap:
    """A point map of (voxels, points) on these tensors; see voxen_lent_links."""
    context = context_for(device)
    handle = _engine.point_map_borrow(context, *shape, voxels, weights, *lists)
    made = PointMap(context, handle, *shape)
    # A backward pass keeps only the handles, of which the engine reads three.
    made.handles += (voxels, weights, lists)  # type: ignore[assignment]
    return made


@functools.cache
def _shared_numbers(device: torch.device) -> Tensor:
    """The copy from the host waits, so that any stream may read them."""
    with torch.inference_mode(False):
        return torch.arange(_SHARED_NUMBERS, dtype=torch.int32, device="cpu").to(device)


def _numbers(count: int, device: torch.device) -> Tensor:
    """int32 from 0 to count - 1, for reading only. Usual counts cost a GPU no launch."""
    if count >= 2**31:
        raise ValueError(f"there are {count} rows or groups; Voxen takes fewer than 2**31")
    if device.type == "cuda" and count <= _SHARED_NUMBERS:
        return _shared_numbers(device)[:count]
    return torch.arange(count, dtype=torch.int32, device=device)


def _narrowed(values: Tensor, limit: int) -> Tensor:
    """A flat copy in int32 of values on a GPU, which asserts that they lie in [0, limit).

    That takes one launch and no wait.
    """
    values = values if values.ndim == 1 else values.flatten()
    return _numbers(limit, values.device).gather(0, values.long())


def check_index(index: Tensor, beside: Tensor, name: str) -> None:
    if is_observed():
        refuse_observers((beside,))
    if not isinstance(index, Tensor) or index.dtype not in (torch.int64, torch.int32):
        found = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"{name} must be a tensor of int64 or int32, not {found}")
    if index.device != beside.device:
        raise ValueError(
            f"{name} is on {index.device}, but the values on {beside.device}; move it with .to()"
        )


def _checked_index(index: Tensor, count: int | None) -> tuple[Tensor, int]:
    """A flat copy in int32, and the number of groups."""
    index = index if index.ndim == 1 else index.flatten()
    if count is not None and count < 0:
        raise ValueError(f"the number of groups is {count}; it cannot be negative")
    if index.shape[0] == 0:
        return index.new_empty(0, dtype=torch.int32), count or 0
    if index.is_cuda and count:
        return _narrowed(index, count), count
    lowest, highest = torch.stack(index.aminmax()).tolist()
    limit = 2**31 - 1 if count is None else count
    if lowest < 0 or highest >= limit:
        raise IndexError(
            f"index ranges from {lowest} to {highest}, but must be at least 0 and below {limit}"
        )
    return index.to(torch.int32, copy=True), highest + 1 if count is None else count


def _checked_offsets(offsets: Tensor, rows: int) -> Tensor:
    """A copy in int32. To check their order would make the host wait for a GPU."""
    if offsets.shape[-1] == 0:
        return offsets.new_zeros((*offsets.shape[:-1], 1), dtype=torch.int32)
    if offsets.is_cuda:
        starts = _narrowed(offsets, rows + 1)
        return starts if offsets.ndim == 1 else starts.view(offsets.shape)
    if ((offsets < 0) | (offsets > rows)).any():
        raise IndexError(
            f"the offsets range from {offsets.min()} to {offsets.max()}, but there are {rows} rows"
        )
    if (offsets.diff() < 0).any():
        raise ValueError("the offsets must not decrease")
    return offsets.to(torch.int32, copy=True).contiguous()


def _owners_within(starts: Tensor, rows: int) -> Tensor:
    """The segment of each row along the last axis, or -1."""
    places = _numbers(rows, starts.device)
    if starts.ndim > 1:
        places = places.expand(len(starts), rows).contiguous()
    passed = torch.searchsorted(starts, places, right=True, out_int32=True)
    return passed.remainder_(starts.shape[-1]).sub_(1)


class Groups:
    """`rows` rows, each in at most one of `count` groups."""

    __slots__ = ("_maps", "_owners", "_starts", "count", "device", "rows")

    def __init__(self, count: int, rows: int, owners: Tensor | None, starts: Tensor | None = None):
        given = starts if owners is None else owners
        assert given is not None
        self.count, self.rows, self.device = count, rows, given.device
        self._owners, self._starts = owners, starts
        self._maps: dict[bool, PointMap] = {}

    @classmethod
    def by_index(cls, index: Tensor, count: int | None) -> Groups:
        """`index` is [rows], or [sets, rows] for sets that each have `count` groups."""
        owners, count = _checked_index(index, count)
        if index.ndim == 1:
            return cls(count, owners.shape[0], owners)
        return cls._of_sets(owners.view(index.shape), count)

    @classmethod
    def by_offsets(cls, offsets: Tensor, rows: int) -> Groups:
        """`offsets` is [count + 1], or [sets, count + 1] for sets that each have `rows` rows."""
        starts = _checked_offsets(offsets, rows)
        count = starts.shape[-1] - 1
        if starts.ndim == 1:
            return cls(count, rows, None, starts)
        return cls._of_sets(_owners_within(starts, rows), count)

    @classmethod
    def _of_sets(cls, owners: Tensor, count: int) -> Groups:
        sets = len(owners)
        if sets * count >= 2**31:
            raise ValueError(f"there are {sets * count} groups; Voxen takes fewer than 2**31")
        firsts = _numbers(sets, owners.device)[:, None] * count
        return cls(sets * count, owners.numel(), (owners + firsts).where(owners >= 0, -1).flatten())

    def owners(self) -> Tensor:
        """int32 [rows]: each row's group, or -1."""
        if self._owners is None:
            assert self._starts is not None
            self._owners = _owners_within(self._starts, self.rows)
        return self._owners

    def point_map(self, both_ways: bool) -> PointMap:
        """The groups are its voxels. It sorts an index when it first reduces, and offsets never.

        Without `both_ways` it may serve only to reduce, which spares offsets three launches.
        """
        both_ways |= self._owners is not None
        made = self._maps.get(both_ways)
        if made is None:
            starts, device = self._starts, self.device
            lists = (None, None) if starts is None else (starts, _numbers(self.rows, device))
            owners = self.owners().view(-1, 1) if both_ways else None
            made = borrowing_map((self.count, self.rows), device, owners, None, lists)
            self._maps[both_ways] = made
        return made
