"""Importing this makes Pointcept build Voxen's backbones. Put this line into its configuration:

custom_imports = dict(imports=["voxen.models.pointcept"])
"""

import copyreg
import importlib
from typing import Any

from voxen.models._registry import BACKBONES, build

_MODELS = importlib.import_module("pointcept.models.builder").MODELS
_Config = importlib.import_module("pointcept.utils.config").Config


def _builder(name: str) -> type:
    """The registry takes only classes."""
    return type(name, (), {"__new__": lambda _, **options: build(options | {"type": name})})


def _restore_config(state: dict[str, Any]) -> Any:
    config = object.__new__(_Config)
    vars(config).update(state)
    return config


for _name in BACKBONES:
    _MODELS.register_module(_name, force=True, module=_builder(_name))

# Training on several GPUs pickles the configuration for new processes, which then import this too.
copyreg.pickle(_Config, lambda config: (_restore_config, (vars(config),)))
