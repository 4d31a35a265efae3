"""Branching and joining within a sequence."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from voxen.spconv.core import SparseConvTensor
from voxen.spconv.modules import SparseModule


def _features(tensors: Sequence[SparseConvTensor]) -> list[Tensor]:
    first = tensors[0]
    for other in tensors[1:]:
        if other._extent() != first._extent() or other.features.shape[0] != first.features.shape[0]:
            raise ValueError(
                "the tensors are joined row by row, so they need the same indices, spatial_shape "
                "and batch_size"
            )
    return [tensor.features for tensor in tensors]


class JoinTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat(_features(input), dim=1))


class AddTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        first, *others = _features(input)
        return input[0].replace_feature(sum(others, first))


class ConcatTable(SparseModule):
    """Gives its input to each child, and returns the list of their results."""

    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]
