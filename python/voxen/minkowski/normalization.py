"""Batch norm and instance norm."""

from typing import Any, TypeVar

import torch
from torch import nn

from voxen._core import norms
from voxen._core.runtime import eager
from voxen.minkowski.common import MinkowskiModuleBase, Operation
from voxen.minkowski.enums import PoolingMode
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager
from voxen.minkowski.sparse_tensor import check_sparse
from voxen.minkowski.tensor import Tensor

T = TypeVar("T", bound=Tensor)


class MinkowskiBatchNorm(nn.Module):
    """BatchNorm1d over all rows. That module is `bn`."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn = nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    @eager
    def forward(self, input: T) -> T:
        if not isinstance(input, Tensor):
            check_sparse(input)
        features = input._key._target.carry(input._F)
        return input._with(norms.batch_norm(features, self._modules["bn"]))


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """Batch norm over the rows of all processes of a group. Some of them may have none."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        nn.Module.__init__(self)
        self.bn = norms.SyncBatchNorm1d(num_features, eps, momentum, affine, track_running_stats)
        self.bn.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Replaces each MinkowskiBatchNorm. Parameters and buffers stay the same objects."""
        if not isinstance(module, MinkowskiBatchNorm):
            for name, child in module.named_children():
                module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
            return module
        old = module.bn
        converted = cls(
            old.num_features,
            old.eps,
            old.momentum,
            old.affine,
            old.track_running_stats,
            process_group,
        )
        for name, value in (*old._parameters.items(), *old._buffers.items()):
            setattr(converted.bn, name, value)
        converted.training, converted.bn.training = module.training, old.training
        return converted


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    """Normalises each channel of each batch item. It keeps no running statistics."""

    eps = 1e-8

    def __init__(self, num_features: int, *, dimension: int | None = None) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = nn.Parameter(torch.ones(1, num_features))
        self.bias = nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    @eager
    def forward(self, input: T) -> T:
        if not isinstance(input, Tensor):
            check_sparse(input)
        _, items = input._manager._batches(input._key._target)
        return input._with(norms.instance_norm(input._F, self.weight, self.bias, items, self.eps))

    def extra_repr(self) -> str:
        return f"nchannels={self.num_features}"


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    eps = 1e-6


class MinkowskiInstanceNormFunction(Operation):
    @staticmethod
    @eager
    def apply(
        in_feat: torch.Tensor,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: CoordinateMapKey | None,
        coords_manager: CoordinateManager,
        gpooling_mode: PoolingMode = PoolingMode.GLOBAL_AVG_POOLING_KERNEL,
    ) -> torch.Tensor:
        origin, items = coords_manager._batches(coords_manager._find(in_coords_key))
        if glob_coords_key is not None and not glob_coords_key.is_key_set():
            glob_coords_key._bind(origin)
        return norms.instance_norm(in_feat, None, None, items, MinkowskiInstanceNorm.eps)
