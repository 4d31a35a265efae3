"""Becomes voxen.flex_gemm, or the real flex_gemm if that is installed."""

from voxen._alias import give_way

if not give_way(__name__):
    from voxen.flex_gemm._paths import register

    register()
