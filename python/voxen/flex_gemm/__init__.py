"""flex_gemm's sparse convolutions and grid sampling on Voxen; see docs/flex_gemm.md."""

from voxen.flex_gemm import ops

__all__ = ["ops"]
