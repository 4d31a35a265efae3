"""From a tensor's `coords` to the engine's coordinate map, and back.

TorchSparse sorts the sites that a layer makes, and the engine does not. So features stay in the
map's order from layer to layer, and are sorted only when a program looks at them.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor

from voxen._core.maps import Manager, Map, as_int32
from voxen._core.symbols import THREAD, deferred
from voxen.spconv.sites import _versioned
from voxen.torchsparse import dialect
from voxen.torchsparse.axes import ONES, Axes


def is_exporting() -> bool:
    return THREAD.recording is not None and THREAD.recording.exports


def sorting_order(rows: Tensor) -> Tensor:
    """Of int32 [N, 4], by the first column, then the second, and so on."""
    keys = (rows[:, 0::2].long() << 32) + rows[:, 1::2]
    order = keys[:, 1].argsort()
    return order[keys[order, 0].argsort(stable=True)]


def sorted_map(core: Manager, unsorted: Map) -> Map:
    try:
        return core.sort(unsorted)
    except ValueError:  # Sites too far apart for the engine's keys.
        sites = unsorted.coordinates()
        return core.insert(sites[sorting_order(sites)], ONES)[0]


class Level:
    """A map, whose coordinates have the batch index first and count in steps of `unit`."""

    __slots__ = ("_orders", "core", "is_unsorted", "map", "unit")

    def __init__(self, core: Manager, map: Map, unit: Axes, is_unsorted: bool) -> None:
        self.core, self.map, self.unit = core, map, unit
        self.is_unsorted = is_unsorted  # Whether programs see its rows in another order.
        self._orders: tuple[Tensor, Tensor] | None = None

    def orders(self) -> tuple[Tensor, Tensor]:
        """The map's row for each row that programs see, and the other way round."""
        if self._orders is None:
            with torch.inference_mode(False):
                order = sorting_order(self.map.coordinates())
                rows = torch.arange(len(order), device=order.device)
                self._orders = order, torch.empty_like(order).scatter_(0, order, rows)
        return self._orders


def check_rows(features: Any, level: Level) -> None:
    if not isinstance(features, Tensor):
        raise TypeError(f"feats must be a torch.Tensor, not {type(features).__name__}")
    if len(features) != level.map.rows:
        raise ValueError(f"feats has {len(features)} rows, but coords has {level.map.rows}")
    if features.device != level.core.device:
        raise ValueError(f"feats is on {features.device}, but coords is on {level.core.device}")


class _Permutation(torch.autograd.Function):
    """Saves no tensor: a checkpoint's second pass may find the rows already permuted."""

    @staticmethod
    def forward(features: Tensor, order: Tensor, _: Tensor) -> Tensor:
        return features.index_select(0, order)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.inverse = inputs[2]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(0, ctx.inverse), None, None


def _like_features(recording: Any, step: Any, features: Tensor, level: Level, _: bool) -> Any:
    shape = level.map.rows, *features.shape[1:]
    return recording.tensor(step, shape, features.dtype, features.device)


@deferred(_like_features)
def _permuted(features: Tensor, level: Level, to_map: bool) -> Tensor:
    check_rows(features, level)
    orders = level.orders()
    # The result takes the features' place, so a look under no_grad() must not cut their history.
    with torch.inference_mode(False), torch.enable_grad():
        if not features.requires_grad:
            return features.index_select(0, orders[to_map])
        return _Permutation.apply(features, orders[to_map], orders[not to_map])


def reordered(features: Tensor, level: Level, to_map: bool) -> Tensor:
    """Into the map's order or out of it. A model file knows no other order."""
    if not level.is_unsorted or is_exporting():
        return features
    return _permuted(features, level, to_map)


def _like_coords(recording: Any, step: Any, level: Level) -> Any:
    return recording.tensor(step, (level.map.rows, 4), torch.int32, level.core.device)


@deferred(_like_coords)
def _coords_of(level: Level) -> Tensor:
    with torch.inference_mode(False):
        coords = reordered(level.map.coordinates(), level, False)
        if level.unit != ONES:
            coords = coords * coords.new_tensor((1, *level.unit))
        return coords.roll(-1, 1) if dialect.is_legacy else coords


def _like_level(recording: Any, step: Any, coords: Tensor, unit: Axes) -> Level:
    core = recording.manager(recording.member(step, "core"), 3, coords.device)
    made = core.given_map(recording.member(step, "map"), rows=coords.shape[0])
    return Level(core, made, unit, False)


@deferred(_like_level, plain=True)
def _lay_out(coords: Any, unit: Axes) -> Level:
    return new_level(coords, unit, None)


def new_level(coords: Any, unit: Axes, core: Manager | None) -> Level:
    """With the rows of `coords`, in that manager or else in one of its own."""
    if not isinstance(coords, Tensor) or coords.is_floating_point():
        kind = coords.dtype if isinstance(coords, Tensor) else type(coords).__name__
        raise TypeError(f"coords must be a torch.Tensor of integers, not {kind}")
    if coords.shape[1:] != (4,):
        raise ValueError(
            f"coords has the shape {list(coords.shape)}, but must have four columns; "
            "sparse_collate() adds the batch index"
        )
    points = as_int32(coords, "coords")
    points = points.roll(1, 1) if dialect.is_legacy else points
    if unit != ONES:
        steps = points.new_tensor((1, *unit))
        if (points % steps).any():
            raise ValueError(f"coords must be multiples of the stride {unit}; {dialect.hint()}")
        points = points // steps
    core = core or Manager(3, points.device)
    made, links = core.insert(points, ONES)
    made.keep_duplicates(links)
    made.read_first_duplicates()
    return Level(core, made, unit, False)


class Sites:
    """What tensors with the same `coords` share. Either form is made from the other on demand."""

    __slots__ = ("__weakref__", "_coords", "_level", "_version")

    def __init__(self, coords: Any, level: Level | None = None) -> None:
        """`coords` may be an array or hold floats, until a layer needs the map."""
        is_tensor = isinstance(coords, Tensor)
        self._coords, self._level = _versioned(coords) if is_tensor else coords, level
        self._version = self._coords._version if is_tensor else 0

    @staticmethod
    def of(coords: Any) -> Sites:
        """Coordinates that came from a tensor which still lives keep its maps."""
        return _handed_out.get(id(coords)) or Sites(coords)

    @property
    def coords(self) -> Any:
        if self._coords is None:
            assert self._level is not None
            self._coords = _coords_of(self._level)
            self._version = self._coords._version
        _handed_out[id(self._coords)] = self
        return self._coords

    def current(self) -> Level | None:
        """An edit of `coords` in place ends its level."""
        level, coords = self._level, self._coords
        return (
            level if level is None or coords is None or coords._version == self._version else None
        )

    def is_on_grid(self) -> bool:
        """Whether level() would take the coordinates."""
        coords = self._coords
        return coords is None or (
            isinstance(coords, Tensor) and coords.shape[1:] == (4,) and coords.dtype is torch.int32
        )

    def level(self, unit: Axes) -> Level:
        level = self.current()
        if level is None or level.unit != unit:
            coords = self.coords if self._coords is None else self._coords
            level = self._level = _lay_out(coords, unit)
            self._version = coords._version
        return level

    def __reduce__(self) -> tuple[Any, ...]:
        return Sites, (self.coords,)


# By the id of their coordinates.
_handed_out: weakref.WeakValueDictionary[int, Sites] = weakref.WeakValueDictionary()
