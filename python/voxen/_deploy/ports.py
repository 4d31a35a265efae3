"""The names, strides and shapes of a model file's inputs and outputs."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from voxen._core.graph import Graph

LAYOUTS = ("sparse", "channels_first", "channels_last")  # As voxen_layout has them.


class Port(NamedTuple):
    """An input or an output, as the model that was exported had it."""

    name: str
    stride: tuple[float, ...]  # The first input's voxels from site to site.
    spatial_shape: tuple[int, ...] | None
    layout: str = "sparse"
    shape: tuple[int, ...] = ()  # If it is dense, that of one batch item.

    def packed(self) -> tuple[Any, ...]:
        return (
            self.name,
            array("d", self.stride).tobytes(),
            array("i", self.spatial_shape or ()).tobytes(),
            LAYOUTS.index(self.layout),
            array("i", self.shape).tobytes(),
        )

    @classmethod
    def unpacked(cls, name: str, stride: bytes, extents: bytes, layout: int, shape: bytes) -> Port:
        spatial_shape = tuple(array("i", extents))
        return cls(
            name,
            _tidy(array("d", stride)),
            spatial_shape if any(spatial_shape) else None,
            LAYOUTS[layout],
            tuple(array("i", shape)),
        )

    def densify(self, features: Tensor, coordinates: Tensor, batch_size: int) -> Tensor:
        assert self.spatial_shape is not None
        cells = features.new_zeros((batch_size, *self.spatial_shape, features.shape[1]))
        cells = cells.index_put(coordinates.long().unbind(1), features)
        laid_out = cells.movedim(-1, 1) if self.layout == "channels_first" else cells
        return laid_out.contiguous().view(batch_size, *self.shape)


def _tidy(strides: Sequence[float]) -> tuple[float, ...]:
    return tuple(int(each) if each == int(each) else each for each in strides)


def strides_of(graph: Graph) -> list[tuple[float, ...]]:
    """For each node, counted from the input that its rows come from."""
    strides: list[tuple[float, ...]] = []
    for node in graph.nodes:
        if "onto" in node.attributes:
            strides.append(strides[int(node.number("onto"))])
            continue
        before = strides[node.inputs[0]] if node.inputs else (1,) * graph.dims
        is_geometry = {"scale", "offsets"} <= node.attributes.keys()
        given = node.attributes.get("scale" if is_geometry else "stride", 1)
        steps = list(given) if hasattr(given, "__len__") else [given]
        power = -1 if node.number("transposed") else 1
        strides.append(
            _tidy([each * steps[axis % len(steps)] ** power for axis, each in enumerate(before)])
        )
    return strides
