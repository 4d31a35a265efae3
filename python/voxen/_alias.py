"""Lending another library's import names to a front end, unless that library is installed.

The packages in _aliases call this. A .pth file puts their folder on sys.path.
"""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


def _is_alias(path: str) -> bool:
    return "voxen/_aliases" in Path(path).as_posix()


def real_spec(name: str) -> ModuleSpec | None:
    """The package of that name that is not one of ours."""
    others = [entry for entry in sys.path if not _is_alias(entry)]
    for finder in sys.meta_path:
        path = others if finder is importlib.machinery.PathFinder else None
        spec = finder.find_spec(name, path) if hasattr(finder, "find_spec") else None
        # A bare folder of that name, such as a checkout, has no origin and is no installation.
        if spec is not None and spec.origin is not None and not _is_alias(spec.origin):
            return spec
    return None


def is_ours(module: ModuleType) -> bool:
    return module.__name__.startswith("voxen.") or _is_alias(
        str(getattr(module.__spec__, "origin", ""))
    )


def replace(*names: str) -> None:
    """Makes these imports give Voxen, even if the real packages are installed. "all" is a name too.

    Call it before they are imported. It does what VOXEN_REPLACE does, in this process alone.
    """
    finder = importlib.import_module("_voxen_replace")
    wanted = finder.expanded(set(names))
    if unknown := sorted(wanted - finder.OFFERED.keys()):
        raise ValueError(f"Voxen cannot replace {unknown}; it offers {list(finder.OFFERED)}")
    for name in sorted(wanted & sys.modules.keys()):
        if not is_ours(sys.modules[name]):
            raise RuntimeError(f"the real {name} is already imported; call voxen.replace() earlier")
    finder.in_code.update(wanted)


def give_way(name: str) -> bool:
    """Imports the real package in place of the alias, if one lies further down the path."""
    spec = real_spec(name)
    if spec is None or spec.loader is None:
        return False
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return True


class _LastResort(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, modules: Mapping[str, ModuleType]) -> None:
        self.modules = modules

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if path is None and fullname in self.modules else None

    def exec_module(self, module: ModuleType) -> None:
        for name, offered in self.modules.items():
            if name.partition(".")[0] == module.__name__:
                sys.modules[name] = offered


def offer_last(modules: Mapping[str, ModuleType]) -> None:
    """Makes modules importable under these names wherever nothing else has the name."""
    sys.meta_path.append(_LastResort(modules))
