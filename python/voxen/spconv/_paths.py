"""spconv's import paths."""

import sys

from voxen import spconv
from voxen.spconv import version_1

_SUBMODULES = (
    *("constants", "conv", "core", "functional", "hash", "identity", "modules", "ops", "pool"),
    *("spatial", "tables", "utils"),
)


def register() -> None:
    vars(spconv).update(pytorch=spconv, identity=spconv.modules)
    for root, module in (("spconv", version_1), ("spconv.pytorch", spconv)):
        sys.modules[root] = module
        for name in _SUBMODULES:
            sys.modules[f"{root}.{name}"] = getattr(spconv, name)
