"""A table from integers to numbers."""

import torch
from torch import Tensor


class HashTable:
    """It keeps its keys sorted, so it has no fixed size and the same order on every device."""

    def __init__(
        self,
        device: torch.device,
        key_dtype: torch.dtype,
        value_dtype: torch.dtype,
        max_size: int = -1,
    ) -> None:
        if key_dtype not in (torch.int32, torch.int64):
            raise TypeError(f"key_dtype is {key_dtype}; use torch.int32 or torch.int64")
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        self._keys = torch.empty(0, dtype=key_dtype, device=device)
        self._values = torch.empty(0, dtype=value_dtype, device=device)

    def _find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The place of each key, and whether it is absent."""
        places = torch.searchsorted(self._keys, keys.contiguous())
        return places, torch.searchsorted(self._keys, keys.contiguous(), right=True) == places

    def insert(self, keys: Tensor, values: Tensor | None = None) -> None:
        """Without values, a new key gets 0."""
        if keys.dtype is not self.key_dtype:
            raise TypeError(f"keys has dtype {keys.dtype}, but the table has {self.key_dtype}")
        known, known_values = self._keys, self._values
        self._keys = torch.cat([known, keys]).unique()
        self._values = known_values.new_zeros(len(self._keys))
        self._values[self._find(known)[0]] = known_values
        if values is not None:
            self.insert_exist_keys(keys, values)

    def insert_exist_keys(self, keys: Tensor, values: Tensor) -> Tensor:
        """Returns 1 for each key that is absent. Of equal keys, the last one's value stays."""
        places, is_absent = self._find(keys)
        turns = torch.arange(len(keys), device=keys.device)[~is_absent]
        last = torch.full_like(self._keys, -1, dtype=torch.long)
        last.scatter_reduce_(0, places[turns], turns, "amax")
        self._values[last >= 0] = values[last[last >= 0]].to(self.value_dtype)
        return is_absent.to(torch.uint8)

    def query(self, keys: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The values, in `values` if that is given, and whether each key is absent."""
        places, is_absent = self._find(keys)
        values = self._values.new_zeros(len(keys)) if values is None else values
        values[~is_absent] = self._values[places[~is_absent]]
        return values, is_absent

    def assign_arange_(self) -> Tensor:
        """Numbers the keys from 0, and returns their count."""
        self._values = torch.arange(len(self._keys), device=self._keys.device).to(self.value_dtype)
        return self.items()[2]

    def items(self, max_size: int = -1) -> tuple[Tensor, Tensor, Tensor]:
        """The keys, the values and their count."""
        count = torch.tensor([len(self._keys)], device=self._keys.device)
        return self._keys.clone(), self._values.clone(), count
