"""The layers of a residual block, run together where nobody could tell the difference."""

from typing import Any

from torch import nn

from voxen._core.norms import Epilogue
from voxen._core.runtime import eager, is_plain
from voxen.minkowski.convolution import MinkowskiConvolution
from voxen.minkowski.normalization import MinkowskiBatchNorm
from voxen.minkowski.pointwise import MinkowskiReLU
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse


def _are_plain(conv: Any, norm: Any, relu: Any) -> bool:
    return (
        is_plain(conv, MinkowskiConvolution)
        and is_plain(norm, MinkowskiBatchNorm)
        and not conv.expand_coordinates
        and (
            relu is None
            or (is_plain(relu, MinkowskiReLU) and is_plain(relu._modules["module"], nn.ReLU))
        )
    )


def _fused(x: SparseTensor, conv: Any, bn: Any, relu: bool, residual: Any) -> SparseTensor | None:
    check_sparse(x)
    epilogue = Epilogue.of(bn, None if residual is None else residual._F, relu)
    if epilogue is None:
        return None
    kernel_map, target = conv._locate(x, None)
    if residual is not None and residual._key._target is not target:
        return None
    return x._moved(conv._convolve(x, kernel_map, epilogue), target)


@eager
def chain(
    x: SparseTensor, conv: Any, norm: Any, relu: Any = None, residual: SparseTensor | None = None
) -> SparseTensor:
    """relu(norm(conv(x)) + residual). Layers that have hooks or were replaced are called."""
    if _are_plain(conv, norm, relu):
        out = _fused(x, conv, norm._modules["bn"], relu is not None, residual)
        if out is not None:
            return out
    out = norm(conv(x))
    if residual is not None:
        out += residual
    return out if relu is None else relu(out)
