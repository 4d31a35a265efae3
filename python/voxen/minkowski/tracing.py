"""Tells the tracer how this front end's tensors are made."""

from typing import Any

from voxen._graph.structures import Adapter, Attributes, register
from voxen.minkowski.common import positive_axes
from voxen.minkowski.enums import SparseTensorOperationMode
from voxen.minkowski.field import TensorField
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager
from voxen.minkowski.sparse_tensor import SparseTensor
from voxen.minkowski.state import sparse_tensor_operation_mode


def _shares_manager() -> bool:
    return sparse_tensor_operation_mode() is SparseTensorOperationMode.SHARE_COORDINATE_MANAGER


def _build(kind: Any, features: Any, coordinates: Any, stride: Any, mode: Any) -> Any:
    return kind(features, coordinates, stride, quantization_mode=mode)


class _Tensors(Attributes):
    def rows(self, tensor: Any) -> tuple[Any, Any]:
        return tensor._F, tensor._key._target

    def construct(
        self, recording: Any, tensor: Any, coordinates: Any, given: Any, tensor_stride: Any
    ) -> None:
        if given is not None or recording.read(_shares_manager):
            raise recording.refusal("it inserts coordinates into a shared coordinate manager")
        kind = TensorField if isinstance(tensor, TensorField) else SparseTensor
        dims, features = int(coordinates.shape[1]) - 1, tensor._F
        stride = tuple(positive_axes(tensor_stride, dims, "tensor_stride"))
        mode = tensor.quantization_mode
        built = recording.call(_build, kind, features, coordinates, stride, mode, plain=True)

        def member(path: str) -> Any:
            return recording.member(built, path)

        core = recording.manager(member("_manager._maps"), dims, features.device)
        tensor._manager = recording.alias(CoordinateManager(dims), member("_manager"))
        tensor._manager._maps = core
        if kind is TensorField:
            target = core.given_field(member("_key._target"), stride)
            tensor._C = coordinates.to(features.device)
        else:
            target = core.given_map(member("_key._target"), (stride, ""))
            tensor._merged = recording.opaque(member("_merged"), "how duplicates were merged")
        tensor._key = CoordinateMapKey._of(target)
        shape = target.rows, int(features.shape[1])
        merged = recording.tensor(member("_F"), shape, features.dtype, features.device)
        tensor._F = target.carry(merged)


class _Keys(Adapter):
    def take_apart(self, key: Any) -> dict[Any, Any]:
        if key._target is None:
            return {(key._size, key._value): None}
        return {"target": key._target}

    def fill(self, key: Any, parts: dict[Any, Any]) -> None:
        ((name, target),) = parts.items()
        if target is None:
            key._target, (key._size, key._value) = None, name
        else:
            key._bind(target)


class _Managers(Adapter):
    def take_apart(self, manager: Any) -> dict[Any, Any]:
        return {manager.D: manager._maps}

    def fill(self, manager: Any, parts: dict[Any, Any]) -> None:
        ((dims, core),) = parts.items()
        CoordinateManager.__init__(manager, dims)
        manager._maps = core


register(SparseTensor, _Tensors())
register(TensorField, _Tensors())
register(CoordinateMapKey, _Keys())
register(CoordinateManager, _Managers())
