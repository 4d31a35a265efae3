"""spconv's import paths. Those of version 1 and of version 2 lead to the same objects."""

import sys

from voxen import spconv

_SUBMODULES = ("constants", "conv", "core", "modules", "ops", "pool", "tables", "utils")


def register() -> None:
    vars(spconv).update(pytorch=spconv, identity=spconv.modules)
    for root in ("spconv", "spconv.pytorch"):
        sys.modules[root] = spconv
        for name in (*_SUBMODULES, "identity"):
            sys.modules[f"{root}.{name}"] = getattr(spconv, name)
