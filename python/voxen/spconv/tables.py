"""Branching and joining within a sequence."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from voxen._core.runtime import eager
from voxen._core.symbols import deferred
from voxen.spconv.core import SparseConvTensor, check_sparse
from voxen.spconv.functional import sparse_add
from voxen.spconv.modules import SparseModule
from voxen.spconv.sites import Layout


@deferred(lambda *_: None, needed=True)
def _check_aligned(first: Layout, other: Layout) -> None:
    if first.extent != other.extent or not torch.equal(
        first.map.coordinates(), other.map.coordinates()
    ):
        raise ValueError(
            "the tensors are joined row by row, so they need the same indices, spatial_shape and "
            "batch_size; AddTableMisaligned adds tensors on different sites"
        )


@eager
def _features(tensors: Sequence[SparseConvTensor]) -> list[Tensor]:
    first, *others = map(check_sparse, tensors)
    for other in others:
        if other.map is not first.map:
            _check_aligned(first, other)
    return [tensor.features for tensor in tensors]


class JoinTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat(_features(input), dim=1))


class AddTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        first, *others = _features(input)
        return input[0].replace_feature(sum(others, first))


class AddTableMisaligned(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """Gives its input to each child, and returns the list of their results."""

    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]
