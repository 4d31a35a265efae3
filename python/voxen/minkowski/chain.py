"""The layers of a residual block, run together where nobody could tell the difference."""

from typing import Any

from torch import nn

from voxen._core.functions import cast_for
from voxen._core.fused import conv_norm
from voxen._core.norms import plain_norm
from voxen._core.runtime import eager, is_plain
from voxen._core.symbols import Symbol
from voxen.minkowski.convolution import MinkowskiConvolution
from voxen.minkowski.normalization import MinkowskiBatchNorm
from voxen.minkowski.pointwise import MinkowskiReLU, features_of
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse


def _are_plain(conv: Any, norm: Any, relu: Any) -> bool:
    return (
        is_plain(conv, MinkowskiConvolution)
        and is_plain(norm, MinkowskiBatchNorm)
        and conv.bias is None
        and conv.groups == 1
        and not conv.expand_coordinates
        and (
            relu is None
            or (is_plain(relu, MinkowskiReLU) and is_plain(relu._modules["module"], nn.ReLU))
        )
    )


def _fused(x: SparseTensor, conv: Any, bn: Any, relu: bool, residual: Any) -> SparseTensor | None:
    source, kernel = check_sparse(x), conv.kernel
    features = cast_for(x._F, kernel, kernel.shape[-2])
    window = conv.kernel_generator._window(conv.is_transpose, False)
    pairs, target = x._manager._relate(source, None, window)
    norm = plain_norm(bn, pairs.out_rows, features)
    if norm is None or bn.num_features != kernel.shape[-1]:
        return None
    added = None if residual is None else residual._F
    if added is not None and (
        residual._key._target is not target
        or added.dtype is not features.dtype
        or added.shape[1] != bn.num_features
    ):
        return None
    return x._moved(conv_norm(features, kernel, pairs, 1, norm, added, relu), target)


@eager
def chain(
    x: SparseTensor, conv: Any, norm: Any, relu: Any = None, residual: SparseTensor | None = None
) -> SparseTensor:
    """relu(norm(conv(x)) + residual). Layers that have hooks or were replaced are called."""
    if _are_plain(conv, norm, relu) and type(features_of(x)) is not Symbol:
        out = _fused(x, conv, norm._modules["bn"], relu is not None, residual)
        if out is not None:
            return out
    out = norm(conv(x))
    if residual is not None:
        out += residual
    return out if relu is None else relu(out)
