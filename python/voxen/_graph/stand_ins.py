"""What a model gets in place of its arguments while it is traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from torch import Tensor

from voxen._core.maps import GENERATED_ID_MARK, Manager
from voxen._core.symbols import Symbol, TraceError
from voxen._graph.arguments import (
    Arguments,
    added_attributes,
    has_finest_map,
    is_constant,
    is_matrix,
    is_shape,
)
from voxen._graph.places import FieldPlace, Place, Planner, UnknownId
from voxen._graph.recording import Fed, Recording
from voxen.minkowski.common import positive_axes
from voxen.minkowski.enums import SparseTensorOperationMode
from voxen.minkowski.field import TensorField
from voxen.minkowski.manager import CoordinateManager
from voxen.minkowski.sparse_tensor import SparseTensor
from voxen.minkowski.state import sparse_tensor_operation_mode
from voxen.spconv.core import SparseConvTensor
from voxen.spconv.pairing import Pairing
from voxen.spconv.sites import Layout, Sites

_DUPLICATES = "its input has duplicate indices"
_LOOKS = ("bool", "call", "eq", "getattribute", "hash", "setattr")
_CONTAINER_LOOKS = ("contains", "getitem", "iter", "len", "setitem")


def _opaque(recording: Recording, reason: str) -> Any:
    """Something that can be passed on and returned, but not looked at."""

    def refuse(*_: Any) -> NoReturn:
        raise recording.refusal(reason)

    return type("Opaque", (), {f"__{name}__": refuse for name in _LOOKS + _CONTAINER_LOOKS})()


def _fetch(things: list[Any], argument: tuple[Any, ...]) -> Tensor:
    tensor = things[argument[0]]
    for dtype in argument[1:]:
        tensor = tensor.to(dtype)
    return tensor


def contents(thing: Any) -> list[tuple[Any, Any]]:
    if type(thing) is list:
        return list(enumerate(thing))
    return list((thing if type(thing) is dict else vars(thing)).items())


class StandIns:
    def __init__(self, recording: Recording, arguments: Arguments) -> None:
        self.recording, self.arguments = recording, arguments
        self.made: dict[int, Any] = {}  # By the number of the thing that each stands for.
        self.contents: dict[int, list[tuple[Any, Any]]] = {}  # As they were at first.
        self._planners: dict[Manager, Planner] = {}
        self._fields: dict[Any, FieldPlace] = {}  # By the real field.
        recording.stand_ins = self

    def of(self, value: Any) -> Any:
        kind = type(value)
        if is_constant(value):
            return value
        if kind is tuple:
            return tuple(map(self.of, value))
        number = self.arguments.number(value)
        if number not in self.made:
            self.made[number] = self._make(value, number)
            is_sparse = kind in (SparseTensor, TensorField, SparseConvTensor)
            if is_sparse:
                vars(self.made[number]).update(map(self.of, added_attributes(value)))
            if is_sparse or kind in (list, dict):
                self.contents[number] = contents(self.made[number])
        return self.made[number]

    def _make(self, value: Any, number: int) -> Any:
        kind = type(value)
        if kind is SparseTensor or kind is TensorField:
            return self._minkowski(value, number)
        if kind is SparseConvTensor:
            return self._spconv(value, number)
        if kind is list:
            return list(map(self.of, value))
        if kind is dict:
            return {key: self.of(item) for key, item in value.items()}
        if is_matrix(value):
            symbol = self.recording.symbol(None, None, value.shape[1], value.dtype, value.device)
            symbol.argument = (number,)
            return symbol
        if is_shape(value):
            constant = value.copy()
            constant.flags.writeable = False
            return constant
        return _opaque(self.recording, f"it looks into an argument of type {kind.__name__}")

    def _planner(self, core: Manager) -> Planner:
        if core not in self._planners:
            self._planners[core] = Planner(self.recording, core.dims, core.device)
        return self._planners[core]

    def _features(self, real: Any, place: Place, feed: Any) -> Symbol:
        recording = self.recording
        channels = real.channels if type(real) is Symbol else real.shape[1]
        if not real.dtype.is_floating_point or channels == 0:
            raise recording.refusal(f"its input has {channels} channels of {real.dtype}")
        value = recording.input(place, channels, real.dtype, feed)
        return recording.symbol(value, place, channels, real.dtype, real.device)

    def _sparse_tensor(self, features: Symbol, manager: CoordinateManager) -> SparseTensor:
        tensor = SparseTensor._on(features, manager, features.place)
        tensor._merged = _opaque(self.recording, "it reads how duplicate coordinates were merged")
        return tensor

    def _field_place(self, planner: Planner, stride: tuple[int, ...]) -> FieldPlace:
        """For the input that comes next."""
        index = len(self.recording.feeds)
        return FieldPlace(planner, (stride, UnknownId.of(self.recording, f"field {index}")), index)

    def _minkowski(self, real: Any, number: int) -> Any:
        def feed(things: list[Any]) -> Fed:
            tensor = things[number]
            return Fed(tensor._F, tensor._manager._core, tensor._key._target)

        planner, manager = self._planner(real._manager._core), CoordinateManager(real.D)
        manager._maps = planner
        manager = self.made.setdefault(self.arguments.number(real._manager), manager)
        target = real._key._target
        if type(real) is SparseTensor:
            place = planner.place(target.key)
            return self._sparse_tensor(self._features(real._F, place, feed), manager)
        if has_finest_map(real):
            planner.place(((1,) * real.D, ""))
        field = self._fields.setdefault(target, self._field_place(planner, target.key[0]))
        features = self._features(real._F, field, feed)
        return TensorField._on(features, manager, field, real.quantization_mode)

    def _layout(self, real: Layout) -> Layout:
        if real.duplicates is not None:
            raise self.recording.refusal(_DUPLICATES)
        core, number = self.arguments.number(real.core), self.arguments.number(real.map)
        planner = self._planner(real.core)
        place = planner.place((real.map.key[0], f"{GENERATED_ID_MARK}argument {number}"))
        place.locate_input = lambda things: (things[core], things[number])
        return Layout(planner, place, real.extent)

    def _spconv(self, real: SparseConvTensor, number: int) -> SparseConvTensor:
        layout = self._layout(real._layout())
        place: Any = layout.map
        locate = place.locate_input
        features = self._features(
            real.features, place, lambda things: Fed(things[number].features, *locate(things))
        )
        pairings = {
            key: Pairing(each.shape, self._layout(each.source), self._layout(each.target))
            for key, each in real.indice_dict.items()
        }
        return SparseConvTensor._on(features, Sites(layout), layout.extent, pairings)

    def enter_spconv(
        self, features: Any, indices: Symbol, extent: Any, lay_out: Callable[[Tensor], Layout]
    ) -> Place:
        """The place of a SparseConvTensor that the model builds."""
        recording = self.recording
        if indices.place is not None:
            if indices.value is not None or extent != getattr(indices, "extent", None):
                raise recording.refusal("it builds a tensor with indices or a shape of its own")
            return indices.place
        fetch = self._fetcher(features, indices)

        def feed(things: list[Any]) -> Fed:
            rows, given = fetch(things)
            layout = lay_out(given)
            if layout.duplicates is not None:
                raise TraceError(_DUPLICATES)
            if len(rows) != layout.rows or rows.device != layout.core.device:
                raise TraceError("its features and indices differ in their rows or device")
            return Fed(rows, layout.core, layout.map)

        dims = len(extent) - 1
        place = Planner(recording, dims, indices.device).generated((1,) * dims)
        features.place = place
        features.value = self._features(features, place, feed).value
        return place

    def enter(
        self, kind: Any, features: Any, coordinates: Symbol, tensor_stride: Any, mode: Any
    ) -> Any:
        """A SparseTensor or a TensorField that the model builds from its arguments."""
        fetch, dims = self._fetcher(features, coordinates), coordinates.channels - 1
        stride = tuple(positive_axes(tensor_stride, dims, "tensor_stride"))

        def feed(things: list[Any]) -> Fed:
            if sparse_tensor_operation_mode() is SparseTensorOperationMode.SHARE_COORDINATE_MANAGER:
                raise TraceError("it builds a tensor in a shared coordinate manager")
            rows, given = fetch(things)
            x = kind(rows, given, stride, quantization_mode=mode)
            return Fed(x._F, x._manager._core, x._key._target, x._manager)

        manager = CoordinateManager(dims)
        planner = manager._maps = Planner(self.recording, dims, features.device)
        if kind is TensorField:
            field = self._field_place(planner, stride)
            return TensorField._on(self._features(features, field, feed), manager, field, mode)
        place = planner.place((stride, ""))
        return self._sparse_tensor(self._features(features, place, feed), manager)

    def _fetcher(self, *symbols: Any) -> Callable[[list[Any]], list[Tensor]]:
        """For symbols that stand for plain tensors among the arguments."""
        if any(type(each) is not Symbol or each.place is not None for each in symbols):
            raise self.recording.refusal("it puts features on coordinates of another origin")
        sources = [each.argument for each in symbols]
        return lambda things: [_fetch(things, source) for source in sources]
