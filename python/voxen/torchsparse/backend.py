"""The part of TorchSparse's native module that programs use directly."""

import math
from typing import Any

import torch
from torch import Tensor

from voxen.torchsparse.absent import refusal_for
from voxen.torchsparse.axes import get_kernel_offsets, make_ntuple
from voxen.torchsparse.hashing import check_int32, fnv, look_up

_ROW_MULTIPLE = 128


def _padded(results: Tensor) -> Tensor:
    return torch.cat(
        [results, results.new_zeros(-len(results) % _ROW_MULTIPLE, *results.shape[1:])]
    )


class GPUHashTable:
    """Gives 1 + the row at which a key was inserted, or 0. It works on the CPU too.

    Takes a capacity, or two tensors of zeros to keep its keys and values in. Results are padded
    with zeros to a multiple of 128 rows. Coordinates are x, y, z and the batch index.
    """

    def __init__(self, keys: Any, values: Tensor | None = None) -> None:
        if values is None:
            keys, values = (
                torch.zeros(keys, dtype=torch.int64),
                torch.zeros(keys, dtype=torch.int32),
            )
        self._keys, self._values = keys, values

    def insert_vals(self, keys: Tensor) -> None:
        """The keys are kept sorted, with the free places last. A newer one wins."""
        self._keys, self._values = self._keys.to(keys.device), self._values.to(keys.device)
        held = self._values.nonzero()[:, 0]
        rows = torch.arange(1, len(keys) + 1, dtype=torch.int32, device=keys.device)
        merged, order = torch.cat([keys, self._keys[held]]).sort(stable=True)
        if len(merged) > len(self._keys):
            raise ValueError(f"the table has room for {len(self._keys)} keys, not {len(merged)}")
        self._values[: len(merged)] = torch.cat([rows, self._values[held]])[order]
        self._keys.fill_(torch.iinfo(self._keys.dtype).max)[: len(merged)] = merged

    def lookup_vals(self, keys: Tensor) -> Tensor:
        table = self._keys.to(keys.device), self._values.to(keys.device)
        return _padded(look_up(keys, *table, 0))

    def insert_coords(self, coords: Tensor) -> None:
        check_int32(coords, "coords", 4)
        self.insert_vals(fnv(coords.unbind(1)))

    def lookup_coords(self, coords: Tensor, kernel_sizes: Any, strides: Any, volume: int) -> Tensor:
        """[rows, volume], for coords * strides + each offset of a centred kernel."""
        check_int32(coords, "coords", 4)
        size = make_ntuple(kernel_sizes, 3)
        if volume != math.prod(size):
            raise ValueError(f"a kernel of the size {size} has not the volume {volume}")
        sites = coords[:, None, :3] * strides + get_kernel_offsets(size, device=coords.device)
        return self.lookup_vals(fnv([*sites.unbind(2), coords[:, 3:]]))


__getattr__ = refusal_for("torchsparse.backend")
