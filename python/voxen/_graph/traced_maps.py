"""Stand-ins for maps, fields, kernel maps, point maps and their manager.

One traced map stands for one map in every run. Two of them may turn out to be the same map.
"""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from voxen import _engine
from voxen._core.maps import (
    GENERATED_ID_MARK,
    Field,
    Geometry,
    Key,
    Manager,
    Map,
    Placement,
    Window,
)
from voxen._core.runtime import CPU, context_for
from voxen._graph.numbers import PROBE_SIZES, is_number, make_number
from voxen._graph.script import Step
from voxen._graph.tensors import is_traced

_NEEDS_COORDINATES = "it works on coordinates in a way that a graph cannot hold"
_STRIDED, _FINER, _GENERATED = range(3)  # As voxen_output_origin.


class UnknownId(str):
    """The id of a generated map, which in a run may be that of another traced map."""

    recording: Any

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if other is not self:
            raise self.recording.refusal("it compares the key of a generated map")
        return True

    def __ne__(self, other: object) -> bool:
        return not self == other


class TracedMap(Map):
    __slots__ = ("__dict__",)

    def __init__(self, manager: TracedManager, key: Key, root: TracedMap | None = None) -> None:
        self.manager, self.owner, self.key = manager, manager.handle, key
        self.root = root or self  # Maps with one root have the same batch items.
        self.kernel_maps = {}
        self.step: Step | None = None  # Once a call needs the real one.
        self.piece: Any = None  # With `node`, where it is made.
        self.node: int | None = None
        self.probes: Any = PROBE_SIZES
        self.spatial_shape: Any = None  # If a front end has one.
        self._count: Any = None

    def __getattr__(self, name: str) -> Any:
        if name in Map.__slots__:
            raise self.manager.recording.refusal(_NEEDS_COORDINATES)
        raise AttributeError(name)

    @property
    def exists(self) -> bool:
        return self.step is not None or self.node is not None

    @property
    def rows(self) -> Any:
        if self._count is None:
            recording = self.manager.recording
            step = recording.member(recording.step_of(self), "rows", plain=False)
            self._count = make_number(recording, step, self.probes)
        return self._count

    def carry(self, features: Any, spatial_shape: Any = None) -> Any:
        self.spatial_shape = self.spatial_shape or spatial_shape
        return self.manager.recording.carry(features, self)

    def coordinates(self) -> Any:
        manager = self.manager
        step = manager.recording.call(Map.coordinates, self)
        shape = self.rows, 1 + manager.dims
        return manager.recording.tensor(step, shape, torch.int32, manager.device)

    def locate(self, points: Any, placement: Placement) -> Any:
        return Crossing(self.manager.field_of(points), self, placement is Placement.AT_CORNERS)


class TracedField(TracedMap, Field):  # type: ignore[misc]
    def __init__(self, manager: TracedManager, key: Key) -> None:
        super().__init__(manager, key)
        self.links: Any = {}
        self._points: Any = None
        self._copy = None

    @property
    def points(self) -> Any:  # type: ignore[override]
        if self._points is None:
            manager = self.manager
            step = manager.recording.member(self.step, "points", plain=False)
            shape = self.rows, 1 + manager.dims
            self._points = manager.recording.tensor(step, shape, torch.float32, manager.device)
        return self._points

    def has_copy(self, points: Any) -> bool:
        if not is_traced(points) or points._version != 0:
            return False
        if points is self._points or super().has_copy(points):
            return True
        are_early = all(step is not None and step.is_early for step in (self.step, points.step))
        return are_early and self.manager.recording.read(Field.has_copy, self, points)


class Route(NamedTuple):
    """How a node is to find the maps that an eager call is given."""

    op: str
    inputs: Sequence[TracedMap]  # The maps of its inputs,
    result: TracedMap  # and of its result.
    attributes: dict[str, Any]
    onto: bool = False  # Whether it is told the result's map.


class TracedKernelMap(NamedTuple):
    source: TracedMap
    target: TracedMap
    attributes: dict[str, Any]
    onto: bool

    @property
    def out_rows(self) -> int:
        return -1

    def route(self, op: str, piece: Any) -> Route:
        # Each use of a geometry makes a map, but within one graph only the first does.
        repeats = (
            "scale" in self.attributes and self.target.exists and self.target.piece is not piece
        )
        onto = self.onto or repeats
        attributes = {k: v for k, v in self.attributes.items() if not (onto and k == "upper")}
        return Route(op, [self.source], self.target, attributes, onto)


class _TracedPointMap:
    points = voxels = -1

    def __init__(self, recording: Any) -> None:
        self._recording = recording

    def __getattr__(self, name: str) -> Any:
        raise self._recording.refusal(_NEEDS_COORDINATES)


class Items(_TracedPointMap):
    """From rows to their batch items."""

    def __init__(self, rows: TracedMap, origin: TracedMap) -> None:
        super().__init__(rows.manager.recording)
        self.rows, self.origin = rows, origin

    def route(self, op: str, _: Any) -> Route:
        if op == "quantize":
            return Route("global_pool", [self.rows], self.origin, {})
        if op == "slice":
            return Route("spread", [self.origin], self.rows, {}, onto=True)
        return Route(op, [self.rows, self.origin], self.rows, {})


class Crossing(_TracedPointMap):
    """From a field to a map."""

    def __init__(self, field: TracedField, target: TracedMap, corners: bool) -> None:
        super().__init__(field.manager.recording)
        self.field, self.target, self.corners = field, target, corners

    def route(self, op: str, _: Any) -> Route:
        attributes: dict[str, Any] = {"corners": self.corners}
        if op == "slice":
            return Route(op, [self.target], self.field, attributes, onto=True)
        if op != "quantize":
            raise self._recording.refusal(_NEEDS_COORDINATES)
        if not self.target.exists:
            attributes["stride"] = self.target.key[0]
        return Route(op, [self.field], self.target, attributes, self.target.exists)


class Union(_TracedPointMap):
    def __init__(self, sources: Sequence[TracedMap], united: TracedMap) -> None:
        super().__init__(united.manager.recording)
        self.sources, self.united = sources, united

    def route(self, op: str, _: Any) -> Route:
        return Route(op, self.sources, self.united, {})


def _attributes(window: Window | Geometry) -> dict[str, Any]:
    given = window._asdict()
    if window.offsets is not None:
        given["offsets"] = array("i", window.offsets).tolist()
    return {
        name: list(value) if isinstance(value, (list, tuple)) else int(value)
        for name, value in given.items()
        if value
    }


def _has_map(manager: Manager, key: Key) -> bool:
    return manager.find(key) is not None


class TracedManager(Manager):
    def __init__(self, recording: Any, step: Step, dims: int, device: torch.device) -> None:
        self.recording, self.step, self.dims, self.device = recording, step, dims, device
        self.handle = object()
        self.may_hold_more = False  # Maps that the trace does not know of.
        self._maps: dict[Any, TracedMap] = {}
        self._ids: dict[Any, UnknownId] = {}
        self._serials = itertools.count()
        self._generated_strides: set[tuple[int, ...]] = set()

    def __getattr__(self, name: str) -> Any:
        raise self.recording.refusal(_NEEDS_COORDINATES)

    def unknown_id(self, token: Any = None) -> UnknownId:
        """The same one for the same token, and without one a new one."""
        token = f"traced {next(self._serials)}" if token is None else token
        if token not in self._ids:
            self._ids[token] = UnknownId(f"{GENERATED_ID_MARK}{token}")
            self._ids[token].recording = self.recording
        return self._ids[token]

    def _map(self, key: Key, root: TracedMap | None = None) -> TracedMap:
        if key not in self._maps:
            self._maps[key] = TracedMap(self, key, root)
        return self._maps[key]

    def generated(self, stride: tuple[int, ...], root: TracedMap | None = None) -> TracedMap:
        self._generated_strides.add(stride)
        return self._map((stride, self.unknown_id()), root)

    def given_map(self, step: Step, key: Key | None = None, rows: Any = None) -> TracedMap:
        """One that a step gives. Without a key it is a new one of the tensor stride 1."""
        made = self._map(key or ((1,) * self.dims, self.unknown_id()))
        made.step = step
        if rows is not None:
            made._count, made.probes = rows, rows.probes if is_number(rows) else (rows, rows)
        return made

    def given_field(self, step: Step, stride: tuple[int, ...]) -> TracedField:
        made = self._maps[step] = TracedField(self, (stride, self.unknown_id()))
        made.step = step
        return made

    def _window_output(self, source: TracedMap, window: Window) -> TracedMap:
        with self.recording.aside():
            origin, stride = _engine.window_output(context_for(CPU), source.key[0], *window)
        if origin == _GENERATED:
            return self.generated(stride, source.root)
        return self._map((stride, "" if origin == _FINER else source.key[1]), source.root)

    def _geometry_output(self, source: TracedMap, geometry: Geometry) -> TracedMap:
        upper = tuple(getattr(each, "step", each) for each in geometry.upper or ())
        question = source, geometry._replace(upper=upper)
        if question not in self._maps:
            self._maps[question] = self.generated(source.key[0])
        return self._maps[question]

    def relate(self, source: Any, target: Any, window: Window | Geometry) -> tuple[Any, Map]:
        onto = target is not None
        if isinstance(window, Window):
            target = target or self._window_output(source, window)
        else:
            target = target or self._geometry_output(source, window)
        return TracedKernelMap(source, target, _attributes(window), onto), target

    def field_of(self, points: Any) -> TracedField:
        for field in self._maps.values():
            if type(field) is TracedField and field.has_copy(points):
                return field
        raise self.recording.refusal(_NEEDS_COORDINATES)

    def insert(
        self,
        points: Any,
        stride: Sequence[int],
        name: str = "",
        snap: bool = False,
        corners: bool = False,
    ) -> tuple[Map, Any]:
        field, key = self.field_of(points), (tuple(stride), "")
        if name or not (snap or corners):
            raise self.recording.refusal(_NEEDS_COORDINATES)
        # If another map may have taken the key, this one gets a generated id.
        is_taken = key in self._maps or key[0] in self._generated_strides
        if is_taken or (self.may_hold_more and self.recording.read(_has_map, self, key)):
            made = self.generated(key[0], field.root)
        else:
            made = self._map(key, field.root)
        return made, Crossing(field, made, corners)

    def batches(self, source: Any) -> tuple[Map, Any]:
        root = source.root
        origin = self._map(((0,) * self.dims, self.unknown_id(f"items of {id(root)}")), root)
        return origin, Items(source, origin)

    def union(self, first: Any, second: Any) -> tuple[Map, Any]:
        united = self.generated(second.key[0], first.root if first.root is second.root else None)
        return united, Union([first, second], united)
