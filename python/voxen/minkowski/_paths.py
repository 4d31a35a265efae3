"""MinkowskiEngine's import paths. Each leads to the same objects as voxen.minkowski."""

import importlib
import sys
from types import ModuleType
from typing import Any

from voxen import _alias, minkowski
from voxen.minkowski import enums, ops, sparse_tensor, tensor
from voxen.minkowski.utils.quantization import quantize, quantize_label

_SUBMODULES = (
    "modules",
    "modules.resnet_block",
    "modules.senet_block",
    "utils",
    "utils.collation",
    "utils.coords",
    "utils.gradcheck",
    "utils.init",
    "utils.quantization",
    "utils.summary",
)

# Projects import from these files whatever the files themselves import, so each has every name.
_FILES = (
    "MinkowskiBroadcast",
    "MinkowskiChannelwiseConvolution",
    "MinkowskiCommon",
    "MinkowskiConvolution",
    "MinkowskiCoordinateManager",
    "MinkowskiInterpolation",
    "MinkowskiKernelGenerator",
    "MinkowskiNetwork",
    "MinkowskiNonlinearity",
    "MinkowskiNormalization",
    "MinkowskiOps",
    "MinkowskiPooling",
    "MinkowskiPruning",
    "MinkowskiSparseTensor",
    "MinkowskiTensor",
    "MinkowskiTensorField",
    "MinkowskiUnion",
    "diagnostics",
    "sparse_matrix_functions",
)


def _module(name: str, members: dict[str, Any]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members)
    return module


def _key_for(input: Any, coordinates: Any = None, *_: Any, **__: Any) -> Any:
    target = sparse_tensor.output_map(input, coordinates)
    key = minkowski.CoordinateMapKey
    return key(input.D + 1) if target is None else key._of(target)


def register() -> None:
    members = {name: getattr(minkowski, name) for name in minkowski.__all__ if name != "sum"}
    members.update(_sum=ops._sum, Tensor=tensor.Tensor, _get_coordinate_map_key=_key_for)
    paths = {name: _module(f"MinkowskiEngine.{name}", members) for name in _FILES}
    paths["MinkowskiFunctional"] = minkowski.MinkowskiFunctional
    for name, module in paths.items():
        vars(minkowski).setdefault(name, module)  # A class of that name comes first.
    paths.update({name: importlib.import_module(f"voxen.minkowski.{name}") for name in _SUBMODULES})
    sys.modules.update({f"MinkowskiEngine.{name}": module for name, module in paths.items()})
    sys.modules["MinkowskiEngine"] = minkowski
    # MinkowskiEngine puts its folder at the end of sys.path, so its files are top-level modules.
    _alias.offer_last(paths)


def register_backend() -> None:
    names = [name for name, value in vars(enums).items() if isinstance(value, type)]
    names += ["CoordinateMapKey", "cuda_version", "cudart_version"]
    names += ["get_gpu_memory_info", "is_cuda_available"]
    members = {name: getattr(minkowski, name) for name in names if hasattr(minkowski, name)}
    members.update(quantize_np=quantize, quantize_label_np=quantize_label)
    members.update(quantize_th=quantize, quantize_label_th=quantize_label)
    backend = sys.modules["MinkowskiEngineBackend._C"] = _module(
        "MinkowskiEngineBackend._C", members
    )
    vars(sys.modules["MinkowskiEngineBackend"])["_C"] = backend
