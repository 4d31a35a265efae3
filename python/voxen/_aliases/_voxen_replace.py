"""Gives Voxen under other packages' names on request, even where those are installed.

Python imports this when it starts, so it must import little, and nothing of Voxen.
"""

import os
import sys

# The function that puts each name into sys.modules, and its module.
OFFERED = {
    "MinkowskiEngine": ("voxen.minkowski._paths", "register"),
    "MinkowskiEngineBackend": ("voxen.minkowski._paths", "register_backend"),
    "spconv": ("voxen.spconv._paths", "register"),
    "torchsparse": ("voxen.torchsparse._paths", "register"),
    "flex_gemm": ("voxen.flex_gemm._paths", "register"),
    "torch_scatter": ("voxen.torch_scatter._paths", "register"),
    "flash_attn": ("voxen.flash_attn", "_register"),
    "pointops": ("voxen.pointops", "_register"),
    "torch_cluster": ("voxen.torch_cluster", "_register"),
}
in_code: set[str] = set()


def expanded(names: "set[str]") -> "set[str]":
    if "all" in names:
        return (names - {"all"}) | OFFERED.keys()
    return names | ({"MinkowskiEngineBackend"} if "MinkowskiEngine" in names else set())


def requested() -> "set[str]":
    return expanded(in_code | set(os.environ.get("VOXEN_REPLACE", "").replace(",", " ").split()))


class Finder:
    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> object:
        if name not in OFFERED:
            return None
        if unknown := sorted(requested() - OFFERED.keys()):
            import warnings

            warnings.warn(
                f"VOXEN_REPLACE names {unknown}, but Voxen offers only {list(OFFERED)}",
                stacklevel=2,
            )
        if name not in requested():
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, cls, origin=__file__, is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: object) -> None:
        return None

    @staticmethod
    def exec_module(module: object) -> None:
        from importlib import import_module

        home, function = OFFERED[vars(module)["__name__"]]
        getattr(import_module(home), function)()


sys.meta_path.insert(0, Finder)  # type: ignore[arg-type]
