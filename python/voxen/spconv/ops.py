"""spconv's functions that give a layer's pairs as tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxen.spconv.core import ConvAlgo, SparseConvTensor, check_sparse
from voxen.spconv.pairing import Pairing, pair
from voxen.spconv.shapes import Kind, Shape, get_conv_output_size, get_deconv_output_size

Axes = Sequence[int]

__all__ = [
    "ConvAlgo",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "get_indice_pairs_implicit_gemm",
]


def _pairing(
    indices: Tensor, extent: tuple[int, Axes], window: tuple[Axes, ...], subm: bool, transpose: bool
) -> Pairing:
    size, stride, padding, dilation, extra = (tuple(map(int, each)) for each in window)
    if subm:
        shape = Shape.submanifold(size, dilation)
    else:
        kind = Kind.TRANSPOSED if transpose else Kind.REGULAR
        shape = Shape(kind, size, stride, padding, dilation, extra * transpose)
    nothing = torch.empty((len(indices), 0), device=indices.device)
    x = SparseConvTensor(nothing, indices, extent[1], extent[0])
    return pair(x, check_sparse(x), shape, "")[1].indice_dict[""]


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Axes,
    algo: ConvAlgo,
    ksize: Axes,
    stride: Axes,
    padding: Axes,
    dilation: Axes,
    out_padding: Axes,
    subm: bool = False,
    transpose: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output's indices, the pairs [2, offsets, input rows] and their number for each offset."""
    window = ksize, stride, padding, dilation, out_padding
    found = _pairing(indices, (batch_size, spatial_shape), window, subm, transpose)
    return found.out_indices, found.indice_pairs, found.indice_pair_num


def get_indice_pairs_implicit_gemm(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Axes,
    algo: ConvAlgo,
    ksize: Axes,
    stride: Axes,
    padding: Axes,
    dilation: Axes,
    out_padding: Axes,
    subm: bool = False,
    transpose: bool = False,
    is_train: bool = True,
    alloc: Any = None,
    timer: Any = None,
) -> tuple[Any, ...]:
    """The output's indices, the numbers of pairs, pair_fwd, pair_bwd and empty lists of masks."""
    window = ksize, stride, padding, dilation, out_padding
    found = _pairing(indices, (batch_size, spatial_shape), window, subm, transpose)
    return (
        found.out_indices,
        found.indice_pair_num,
        found.pair_fwd,
        found.pair_bwd,
        [],
        [],
        [],
        [],
        [],
    )
