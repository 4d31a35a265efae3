"""Voxen, a sparse tensor engine.

`voxen.minkowski`, `voxen.spconv`, `voxen.torchsparse` and `voxen.flex_gemm` are its front ends.
`voxen.ops` has operators on plain tensors, and `voxen.models` Pointcept's networks. compile(),
export() and load() turn models into the engine's graph; see docs/deployment.md. segment() labels
cloud files; see docs/surveys.md.
"""

import importlib
from typing import TYPE_CHECKING, Any

from voxen._alias import replace
from voxen._segment import SegmentError, segment

if TYPE_CHECKING:
    from voxen._core.symbols import TraceError
    from voxen._deploy.files import export, load
    from voxen._graph.compiler import compile
    from voxen._graph.report import report

__all__ = [
    "SegmentError",
    "TraceError",
    "compile",
    "export",
    "load",
    "replace",
    "report",
    "segment",
]
__version__: str

# Loaded on first use, so that the command starts without PyTorch.
_PACKAGES = "models", "ops"
_HOMES = {
    "TraceError": ("_core.symbols", "TraceError"),
    "__version__": ("_engine", "version"),
    "compile": ("_graph.compiler", "compile"),
    "export": ("_deploy.files", "export"),
    "load": ("_deploy.files", "load"),
    "report": ("_graph.report", "report"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _PACKAGES:
        raise AttributeError(f"module 'voxen' has no attribute {name!r}")
    # PyTorch is always loaded before the engine: it may need a newer C++ runtime than the system's.
    import torch  # noqa: F401

    if name in _PACKAGES:
        return importlib.import_module(f"voxen.{name}")
    module, member = _HOMES[name]
    return getattr(importlib.import_module(f"voxen.{module}"), member)
