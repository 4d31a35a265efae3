"""flex_gemm's operators."""

from typing import NoReturn

from voxen.flex_gemm.ops import grid_sample, spconv

__all__ = ["grid_sample", "spconv"]


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"Voxen's flex_gemm.ops has grid_sample and spconv, but no {name!r}")
