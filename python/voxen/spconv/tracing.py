"""Tells the tracer how this front end's tensors are made."""

from typing import Any

from voxen._graph.structures import Adapter, Attributes, register, register_constant
from voxen.spconv.core import SparseConvTensor
from voxen.spconv.shapes import Shape
from voxen.spconv.sites import Sites


class _Tensors(Attributes):
    def prepare(self, tensor: Any) -> None:
        tensor._layout()

    def rows(self, tensor: Any) -> tuple[Any, Any]:
        layout = tensor._sites.current()
        return tensor.features, layout and layout.map

    def spatial_shape(self, tensor: Any) -> Any:
        return tensor.spatial_shape


class _Sites(Adapter):
    is_cache = True

    def take_apart(self, sites: Any) -> dict[Any, Any]:
        return {"layout": sites.current(), "indices": sites._indices}

    def fill(self, sites: Any, parts: dict[Any, Any]) -> None:
        layout, indices = parts["layout"], parts["indices"]
        Sites.__init__(sites, layout if indices is None else indices)
        sites._layout, sites._version = layout, 0 if indices is None else sites._indices._version


register(SparseConvTensor, _Tensors())
register(Sites, _Sites())
register_constant(Shape)
