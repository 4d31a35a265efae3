"""flex_gemm's import paths."""

import sys

from voxen import flex_gemm
from voxen.flex_gemm.ops import grid_sample, spconv

_SUBMODULES = {
    "ops": flex_gemm.ops,
    **{f"ops.grid_sample{part}": grid_sample for part in ("", ".grid_sample")},
    **{f"ops.spconv{part}": spconv for part in ("", ".sparse_conv3d", ".submanifold_conv3d")},
}


def register() -> None:
    sys.modules["flex_gemm"] = flex_gemm
    sys.modules.update({f"flex_gemm.{name}": each for name, each in _SUBMODULES.items()})
