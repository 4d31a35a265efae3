"""A layer's pairs as tensors, for projects that read them."""

import math
from typing import Any

import torch
from torch import Tensor

from voxen._core.maps import Geometry
from voxen._core.symbols import deferred
from voxen.spconv.shapes import Kind, offsets_of


def _like_table(recording: Any, step: Any, pairing: Any, is_backward: bool) -> Any:
    rows = (pairing.source if is_backward else pairing.target).map.rows
    shape = math.prod(pairing.shape.size), rows
    return recording.tensor(step, shape, torch.int32, pairing.source.core.device)


@deferred(_like_table)
def _table(pairing: Any, is_backward: bool) -> Tensor:
    """[offsets, output rows] of input rows or -1, or backward the other way round."""
    shape, source, target = pairing
    own, other = (source.map, target.map) if is_backward else (target.map, source.map)
    is_transposed = (shape.kind is Kind.TRANSPOSED) != is_backward
    geometry = Geometry(shape.stride, offsets_of(shape._replace(idle=0)), is_transposed)
    kernel_map, _ = source.core.relate(other, own, geometry)
    table = kernel_map.neighbours(math.prod(shape.size), source.core.device)
    if source.map.duplicates is not None:
        if not is_backward or shape.kind is Kind.SUBMANIFOLD:
            raise ValueError(
                "this table has no room for duplicate indices; use spatial.RemoveDuplicate"
            )
        table = table[source.map.duplicates.indices("inverse")]
    return table.T.contiguous()


def _pair_lists(backward: Tensor) -> Tensor:
    """[2, offsets, input rows]: each offset's input rows and output rows, and after them -1."""
    inputs = (backward < 0).to(torch.uint8).argsort(dim=1, stable=True)
    outputs = backward.gather(1, inputs)
    return torch.stack([inputs.int().masked_fill(outputs < 0, -1), outputs])


class PairTables:
    """Gives a Pairing what spconv's entries hold. A table is made each time that it is read."""

    __slots__ = ()

    is_subm = property(lambda self: self.shape.kind is Kind.SUBMANIFOLD)
    ksize = property(lambda self: list(self.shape.size))
    stride = property(lambda self: list(self.shape.stride))
    padding = property(lambda self: list(self.shape.padding))
    dilation = property(lambda self: list(self.shape.dilation))
    spatial_shape = property(lambda self: list(self.source.extent[1:]))
    out_spatial_shape = property(lambda self: list(self.target.extent[1:]))
    indices = property(lambda self: self.source.map.coordinates())
    out_indices = property(lambda self: self.target.map.coordinates())
    pair_fwd = property(lambda self: _table(self, False))
    pair_bwd = property(lambda self: _table(self, True))
    indice_pairs = property(lambda self: _pair_lists(self.pair_bwd))
    indice_pair_num = property(lambda self: (self.pair_bwd >= 0).sum(1).int())
