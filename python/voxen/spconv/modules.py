"""The base class of layers, their sequence, and those that treat each row by itself."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from voxen._core import norms
from voxen._core.norms import SynchronizedForward
from voxen._core.runtime import eager, is_plain
from voxen._core.symbols import THREAD, is_empty
from voxen.spconv.core import SparseConvTensor

_VOXEL_COUNT = "max_num_voxels_during_training"
_NORMS = (nn.BatchNorm1d, nn.InstanceNorm1d, nn.GroupNorm)

# Those of the layers whose _convolve() takes an epilogue.
FUSIBLE_FORWARDS: set[Any] = set()


class SparseModule(nn.Module):
    """In a SparseSequential, these get the sparse tensor and not only its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""

    # Layers inherit this method: mmdetection3d replaces it here with its own conversion.
    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        if _VOXEL_COUNT in self._buffers:
            state_dict.setdefault(prefix + _VOXEL_COUNT, self._buffers[_VOXEL_COUNT])
        self._convert_saved(state_dict, prefix, load=rest[-1])
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _record_voxel_count(self) -> None:
        self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))

    def _count_voxels(self, out: SparseConvTensor) -> None:
        if _VOXEL_COUNT in self._buffers and not (THREAD.recording and THREAD.recording.exports):
            self._buffers[_VOXEL_COUNT].clamp_(min=out.features.shape[0])  # type: ignore[union-attr]

    def get_max_num_voxels(self) -> Tensor | None:
        """The most output rows so far, of a layer with `record_voxel_count`."""
        return self._buffers.get(_VOXEL_COUNT)

    def _convert_saved(self, state_dict: Any, prefix: str, load: object) -> None:
        """`load` is one object for all layers that load the same checkpoint."""


def is_spconv_module(module: Any) -> bool:
    return isinstance(module, (SparseModule, _OnFeatures))


def is_sparse_conv(module: Any) -> bool:
    return isinstance(module, SparseModule) and hasattr(module, "_convolve")


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, each in module.named_modules():
        if isinstance(each, SparseModule):
            each._sparse_unique_name = name


_batch_norm = eager(norms.batch_norm)


def _on_features(module: nn.Module, x: SparseConvTensor) -> SparseConvTensor:
    features = x.features
    if isinstance(module, _NORMS):
        if is_empty(features):  # Norms may refuse that. Other modules may change the channels.
            return x
        if type(module) is nn.BatchNorm1d and features.ndim == 2:
            return x.replace_feature(_batch_norm(features, module))
    return x.replace_feature(module(features))


def _epilogue_after(modules: list[Any], index: int) -> norms.Epilogue | None:
    """The norm and ReLU after a convolution, if nobody could tell that they run with it."""
    layer, kind = modules[index], type(modules[index])
    if index + 1 == len(modules) or layer.act_type is not None:
        return None
    if kind.__call__ is not nn.Module.__call__ or not is_plain(layer, kind):
        return None
    has_relu = index + 2 < len(modules) and is_plain(modules[index + 2], nn.ReLU)
    return norms.Epilogue.of(modules[index + 1], None, has_relu)


@eager
def _fused(layer: Any, input: Any, epilogue: norms.Epilogue) -> Any:
    return layer._convolve(input, epilogue)


class SparseSequential(SparseModule):
    """Takes modules, an OrderedDict of them, or keywords."""

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if named else enumerate(args):
            self.add(module, str(name))
        for name, module in kwargs.items():
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self._modules)) if name is None else name
        if name in self._modules:
            raise KeyError(f"the sequence already has a module named {name!r}")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, idx: int) -> Any:
        return list(self._modules.values())[idx]

    def forward(self, input: Any) -> Any:
        modules: list[Any] = list(self._modules.values())
        index = 0
        while index < len(modules):
            module = modules[index]
            if not isinstance(input, SparseConvTensor):
                input = module(input)
            elif not isinstance(module, (SparseModule, _OnFeatures)):
                input = _on_features(module, input)
            elif type(module).forward in FUSIBLE_FORWARDS and (
                epilogue := _epilogue_after(modules, index)
            ):
                input = _fused(module, input, epilogue)
                index += 1 + epilogue.relu
            else:
                input = module(input)
            index += 1
        return input


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class Identity(nn.Module):
    def forward(self, input: Any) -> Any:
        return input


class RemoveGrid(SparseModule):
    """There is no grid to remove."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        return x


class _OnFeatures(nn.Module):
    """Makes the torch.nn layer that follows it among the bases take sparse tensors too."""

    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseSyncBatchNorm(_OnFeatures, SynchronizedForward, nn.SyncBatchNorm):
    _synchronized = property(type)  # See voxen._core.containers.


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    _synchronized = SparseSyncBatchNorm


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, nn.Identity):
    pass
