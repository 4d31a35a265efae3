"""Tells the tracer how this front end's tensors are made.

Strides and units go into the names of parts, since a trace holds for one value of each.
"""

from typing import Any

from voxen._graph.structures import Adapter, Attributes, register, register_constant
from voxen.torchsparse.caches import CoordinateMaps, TensorCache
from voxen.torchsparse.shapes import Shape
from voxen.torchsparse.sites import Level, Sites
from voxen.torchsparse.tensor import PointTensor, SparseTensor


class _Tensors(Adapter):
    def prepare(self, tensor: Any) -> None:
        if tensor._sites.is_on_grid():
            tensor._level()

    def take_apart(self, tensor: Any) -> dict[Any, Any]:
        parts = {name: part for name, part in vars(tensor).items() if name != "stride"}
        return {tuple(tensor.stride): None, **parts}

    def fill(self, tensor: Any, parts: dict[Any, Any]) -> None:
        (stride, _), *others = parts.items()
        tensor.__dict__ = dict(others, stride=stride)

    def rows(self, tensor: Any) -> tuple[Any, Any]:
        level = tensor._order or tensor._sites.current()
        is_on_map = level is not None and (tensor._order is level or not level.is_unsorted)
        return tensor._feats, level.map if is_on_map else None

    def sites(self, tensor: Any) -> Any:
        level = tensor._sites.current()
        return level and level.map

    def spatial_shape(self, tensor: Any) -> Any:
        return tensor.spatial_range and tensor.spatial_range[1:]


class _Levels(Adapter):
    def take_apart(self, level: Any) -> dict[Any, Any]:
        return {"core": level.core, (level.unit, level.is_unsorted): level.map}

    def fill(self, level: Any, parts: dict[Any, Any]) -> None:
        (_, core), (facts, on) = parts.items()
        Level.__init__(level, core, on, *facts)


class _Sites(Adapter):
    is_cache = True

    def take_apart(self, sites: Any) -> dict[Any, Any]:
        return {"level": sites.current(), "coords": sites._coords}

    def fill(self, sites: Any, parts: dict[Any, Any]) -> None:
        Sites.__init__(sites, parts["coords"], parts["level"])


register(SparseTensor, _Tensors())
register(Level, _Levels())
register(Sites, _Sites())
for _kind in (PointTensor, TensorCache, CoordinateMaps):
    register(_kind, Attributes())
register_constant(Shape)
