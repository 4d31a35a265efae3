"""What the tensors of one pass share: the ways back for transposed layers."""

import enum
from collections.abc import Iterator, MutableMapping
from typing import Any, NamedTuple

from voxen.torchsparse import dialect
from voxen.torchsparse.sites import Sites


class Visit(NamedTuple):
    """A layer's entry in `cmaps`."""

    sites: Sites
    spatial_range: Any


class CoordinateMaps(MutableMapping[Any, Any]):
    """The first coordinates that a layer gave at each stride. They are computed when read."""

    def __init__(self) -> None:
        self.entries: dict[Any, Any] = {}

    def __getitem__(self, stride: Any) -> Any:
        entry = self.entries[stride]
        if type(entry) is not Visit:
            return entry
        return (
            entry.sites.coords if dialect.is_legacy else (entry.sites.coords, entry.spatial_range)
        )

    def __setitem__(self, stride: Any, entry: Any) -> None:
        self.entries[stride] = entry

    def __delitem__(self, stride: Any) -> None:
        del self.entries[stride]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


class TensorCache:
    """`kmaps` has a Pairing for each strided layer. `hashmaps` stays empty."""

    def __init__(self) -> None:
        self.cmaps: Any = CoordinateMaps()
        self.kmaps: dict[Any, Any] = {}
        self.hashmaps: dict[Any, Any] = {}

    def note(self, stride: Any, sites: Sites, spatial_range: Any) -> None:
        if type(self.cmaps) is not CoordinateMaps:  # A program has put a dictionary there.
            entries, self.cmaps = self.cmaps, CoordinateMaps()
            self.cmaps.update(entries)
        if stride not in self.cmaps.entries:
            self.cmaps.entries[stride] = Visit(sites, spatial_range)


class TensorCacheMode(enum.Enum):
    SEPARATE_TENSOR_CACHE = 0
    GLOBAL_TENSOR_CACHE = 1


_mode = TensorCacheMode.SEPARATE_TENSOR_CACHE
_global: TensorCache | None = None


def set_tensor_cache_mode(mode: TensorCacheMode) -> None:
    global _mode
    _mode = TensorCacheMode(mode)


def get_tensor_cache_mode() -> TensorCacheMode:
    return _mode


def set_global_tensor_cache(tensor_cache: TensorCache | None) -> None:
    global _global
    _global = tensor_cache


def get_global_tensor_cache() -> TensorCache | None:
    return _global


def clear_global_tensor_cache() -> None:
    set_global_tensor_cache(None)


def cache_for_new_tensor(recording: Any) -> TensorCache:
    mode = _mode if recording is None else recording.read(get_tensor_cache_mode)
    if mode is TensorCacheMode.SEPARATE_TENSOR_CACHE:
        return TensorCache()
    if recording is not None:
        raise recording.refusal("it makes a tensor with the global tensor cache")
    cache = _global or TensorCache()
    set_global_tensor_cache(cache)
    return cache
