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
    """`kmaps` has what later layers need of earlier ones. `hashmaps` stays empty."""

    def __init__(self) -> None:
        self.cmaps: Any = CoordinateMaps()
        self.kmaps: dict[Any, Any] = {}
        self.hashmaps: dict[Any, Any] = {}

    def visits(self) -> dict[Any, Any]:
        """The entries of `cmaps`, with no coordinates computed."""
        if type(self.cmaps) is not CoordinateMaps:  # A program has put a dictionary there.
            entries, self.cmaps = self.cmaps, CoordinateMaps()
            self.cmaps.update(entries)
        return self.cmaps.entries

    def note(self, stride: Any, sites: Sites, spatial_range: Any) -> None:
        visits = self.visits()
        if stride not in visits:
            visits[stride] = Visit(sites, spatial_range)

    def range_at(self, stride: Any, sites: Sites, otherwise: Any) -> Any:
        """The spatial_range with which a transposed layer returns to these sites."""
        visit = self.visits().get(stride)
        return visit.spatial_range if type(visit) is Visit and visit.sites is sites else otherwise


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
