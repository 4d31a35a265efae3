"""TorchSparse's import paths. Its many small modules lead to our few."""

import sys
from types import ModuleType

from voxen import torchsparse
from voxen.torchsparse import backbones, caches, config, nn, utils

_FUNCTIONAL = "activation conv count crop devoxelize downsample hash pooling query voxelize"

# Each package's path, its module, and the names under it that lead to that module again.
_PACKAGES: list[tuple[str, ModuleType, str]] = [
    ("", torchsparse, "version"),
    (".backbones", backbones, "modules resnet unet"),
    (".backbones.modules", backbones, "blocks"),
    (".nn", nn, "modules"),
    (".nn.modules", nn, "activation bev conv crop norm pooling"),
    (".nn.functional", nn.functional, _FUNCTIONAL),
    (".nn.functional.conv", nn.functional, "conv conv_mode"),
    (".nn.functional.conv.conv_config", config, ""),
    (".nn.functional.conv.utils", config, ""),
    (".nn.utils", nn.utils, "apply kernel"),
    (".utils", utils, "collate quantize utils"),
    (".utils.tensor_cache", caches, ""),
    (".utils.tune", config, ""),
]


def register() -> None:
    for path, module, names in _PACKAGES:
        sys.modules[f"torchsparse{path}"] = module
        for name in names.split():
            sys.modules[f"torchsparse{path}.{name}"] = vars(module)[name] = module
    for name in ("backend", "backends", "operators", "tensor"):
        sys.modules[f"torchsparse.{name}"] = getattr(torchsparse, name)
    vars(utils).update(tensor_cache=caches, tune=config)
