"""Stand-ins for maps, fields and their manager.

One place stands for one map in every run. Two places may turn out to be the same map.
"""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from voxen._core.maps import GENERATED_ID_MARK, Geometry, Key, Manager, Map, Placement, Window
from voxen._core.symbols import Symbol
from voxen.minkowski.manager import Field

_NEEDS_COORDINATES = "it works on coordinates, or makes sites that depend on the data"


class Rows:
    """A row count. All that is known of it is that it equals itself."""

    def __init__(self, recording: Any) -> None:
        self._recording = recording

    def _refuse(self, *_: Any) -> NoReturn:
        raise self._recording.refusal(
            "it depends on the number of rows, or joins the rows of different maps"
        )

    def __eq__(self, other: object) -> bool:
        return other is self or self._refuse()

    __bool__ = __index__ = __int__ = __float__ = __hash__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = _refuse

    def __repr__(self) -> str:
        return "any number of"


class UnknownId(str):
    """The id of a generated map, which in a run may be that of another place."""

    recording: Any

    @classmethod
    def of(cls, recording: Any, text: str) -> UnknownId:
        name = cls(GENERATED_ID_MARK + text)
        name.recording = recording
        return name

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if other is not self:
            raise self.recording.refusal("it compares the key of a generated map")
        return True


class Place(Map):
    __slots__ = ("__dict__",)

    def __init__(self, planner: Planner, key: Key, root: Place | None = None) -> None:
        self.planner, self.owner, self.key = planner, planner.handle, key
        self.root = root or self  # Places with one root have the same batch items.
        self.node: int | None = None  # The first on it.
        self.locate_input: Callable[[Any], tuple[Manager, Map]] | None = None  # For an argument.
        self._count = Rows(planner.recording)

    def __getattr__(self, name: str) -> Any:
        if name in Map.__slots__:
            raise self.planner.recording.refusal(_NEEDS_COORDINATES)
        raise AttributeError(name)

    @property
    def rows(self) -> Any:
        return self._count

    def coordinates(self) -> Symbol:
        planner = self.planner
        return planner.recording.symbol(None, self, 1 + planner.dims, torch.int32, planner.device)

    def locate(self, points: Any, placement: Placement) -> Any:
        field = self.planner.field_of(points)
        return Crossing(field, self, placement is Placement.AT_CORNERS)


class FieldPlace(Place, Field):  # type: ignore[misc]
    def __init__(self, planner: Planner, key: Key, input_index: int) -> None:
        super().__init__(planner, key)
        self.input_index = input_index  # Among the graph's inputs.
        self.links: Any = {}

    @property
    def points(self) -> Symbol:  # type: ignore[override]
        planner = self.planner
        return planner.recording.symbol(None, self, 1 + planner.dims, torch.float32, planner.device)


class Reach(NamedTuple):
    """Stands for a kernel map."""

    source: Place
    target: Place
    attributes: dict[str, Any]
    onto: bool  # Whether the layer is told its target.


class Items(NamedTuple):
    """Stands for the links from rows to their batch items."""

    rows: Place
    origin: Place


class Crossing(NamedTuple):
    """Stands for the links between a field and a map."""

    field: FieldPlace
    map: Place
    corners: bool


def _attributes(reach: Window | Geometry) -> dict[str, Any]:
    given = reach._asdict()
    if reach.offsets is not None:
        given["offsets"] = array("i", reach.offsets).tolist()
    return {
        name: list(value) if isinstance(value, (list, tuple)) else int(value)
        for name, value in given.items()
        if value
    }


def _is_pointwise(attributes: dict[str, Any], dims: int) -> bool:
    if "offsets" in attributes and attributes["offsets"] != [0] * dims:
        return False
    steps = (attributes.get(name, [1]) for name in ("size", "stride", "scale"))
    return all(step == 1 for step in itertools.chain(*steps))


class Planner(Manager):
    """Follows the rules by which voxen_kernel_map_from_window() chooses its output."""

    def __init__(self, recording: Any, dims: int, device: torch.device) -> None:
        self.recording, self.dims, self.device, self.handle = recording, dims, device, object()
        self._places: dict[Any, Place] = {}
        self._serials = itertools.count()
        self._generated_strides: set[tuple[int, ...]] = set()
        self.presumed_free: list[Key] = []  # Keys that the real manager must not have yet.

    def __getattr__(self, name: str) -> Any:
        raise self.recording.refusal(_NEEDS_COORDINATES)

    def place(self, key: Key, root: Place | None = None) -> Place:
        if key not in self._places:
            self._places[key] = Place(self, key, root)
        return self._places[key]

    def generated(self, stride: tuple[int, ...], root: Place | None = None) -> Place:
        name = UnknownId.of(self.recording, f"traced {next(self._serials)}")
        self._generated_strides.add(stride)
        return self.place((stride, name), root)

    def _window_output(self, source: Place, window: Window) -> Place:
        strides = list(zip(source.key[0], window.stride, strict=True))
        if window.transposed and any(before % step for before, step in strides):
            raise self.recording.refusal("a transposed layer's stride does not divide its input's")
        stride = tuple(a // b if window.transposed else a * b for a, b in strides)
        if window.expand:
            return self.generated(stride, source.root)
        return self.place((stride, "" if window.transposed else source.key[1]), source.root)

    def _geometry_output(self, source: Place, geometry: Geometry) -> Place:
        if (source, geometry) not in self._places:
            self._places[source, geometry] = self.generated(source.key[0])
        return self._places[source, geometry]

    def relate(self, source: Any, target: Any, reach: Window | Geometry) -> tuple[Any, Map]:
        attributes, onto = _attributes(reach), target is not None
        if isinstance(reach, Window):
            target = target or self._window_output(source, reach)
        else:
            target = target or self._geometry_output(source, reach)
        if target is source and _is_pointwise(attributes, self.dims):
            attributes, onto = {}, False
        return Reach(source, target, attributes, onto), target

    def field_of(self, points: Any) -> FieldPlace:
        if type(points) is Symbol and points.value is None and type(points.place) is FieldPlace:
            return points.place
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
        # A generated map may have taken the key, and then this one gets a generated id.
        if key in self._places or key[0] in self._generated_strides:
            made = self.generated(key[0], field.root)
        else:
            made = self.place(key, field.root)
            self.presumed_free.append(key)
        return made, Crossing(field, made, corners)

    def batches(self, source: Any) -> tuple[Map, Any]:
        root = source.root
        origin = self.place(((0,) * self.dims, f"{GENERATED_ID_MARK}{root.key}"), root)
        return origin, Items(source, origin)
