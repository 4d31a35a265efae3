"""Joining and cropping tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from voxen._core import functions
from voxen._core.maps import Manager
from voxen._core.runtime import eager
from voxen.torchsparse import dialect
from voxen.torchsparse.axes import ONES
from voxen.torchsparse.sites import Level, Sites
from voxen.torchsparse.tensor import SparseTensor


def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """Joins the channels, row by row. As in TorchSparse, the result has no spatial_range."""
    order = inputs[0]._as_held()[0]
    order = order if all(each._order is order for each in inputs) else None
    features = [each.feats if order is None else each._feats for each in inputs]
    out = inputs[0]._with(torch.cat(features, dim=1), order)
    out.spatial_range = None
    return out


@eager
def generative_add(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """The sum on the union of the sites. All else is that of the operand with more rows."""
    a, b = (a, b) if len(a.feats) >= len(b.feats) else (b, a)
    coords = torch.cat([a.coords, b.coords]).int()
    core = Manager(3, coords.device)
    united, links = core.insert(coords.roll(1, 1) if dialect.is_legacy else coords, ONES)
    level = Level(core, united, ONES, True)
    out = a._moved(Sites(None, level), level, a.stride, a.spatial_range)
    out._feats = functions.quantize(torch.cat([a.feats, b.feats]), links, functions.Reduction.SUM)
    return out


def spcrop(input: SparseTensor, coords_min: Any = None, coords_max: Any = None) -> SparseTensor:
    """Keeps the rows whose first three columns are within [coords_min, coords_max).

    In 2.1 those are the batch index, x and y, as they are in TorchSparse.
    """
    coords = input.coords
    kept = torch.ones_like(coords[:, :3], dtype=torch.bool)
    if coords_min is not None:
        kept &= coords[:, :3] >= coords.new_tensor(coords_min)
    if coords_max is not None:
        kept &= coords[:, :3] < coords.new_tensor(coords_max)
    rows = kept.all(1).nonzero()[:, 0]
    return SparseTensor(input.feats[rows], coords[rows], input.stride)


class SparseCrop(torch.nn.Module):
    def __init__(self, coords_min: Any = None, coords_max: Any = None) -> None:
        super().__init__()
        self.coords_min, self.coords_max = coords_min, coords_max

    def forward(self, input: SparseTensor) -> SparseTensor:
        return spcrop(input, self.coords_min, self.coords_max)
