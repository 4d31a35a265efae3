"""Sums of tensors on different sites, and layers on pairs that are given as tensors.

The latter run offset by offset in PyTorch, and are several times slower than the modules.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from voxen._core import functions
from voxen._core.functions import Reduction
from voxen._core.runtime import eager
from voxen.spconv.activation import activated
from voxen.spconv.core import SparseConvTensor, check_sparse
from voxen.spconv.sites import lay_out


@eager
def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum by site. If one tensor has all the sites, the result has its rows and its keys."""
    extents = {check_sparse(each).extent for each in tens}
    if len(extents) != 1 or len({each.features.shape[1] for each in tens}) != 1:
        raise ValueError("the tensors need the same spatial_shape, batch_size and channels")
    ordered = sorted(tens, key=lambda each: -each.features.shape[0])
    largest, indices = ordered[0], torch.cat([each.indices for each in ordered])
    features = torch.cat([each.features for each in ordered])
    merging = lay_out(indices, extents.pop()).map.duplicates
    if merging is not None:
        features = functions.quantize(features, merging, Reduction.SUM)
        indices = indices[merging.indices("unique")]
    if len(features) == len(largest.features) and check_sparse(largest).map.duplicates is None:
        return largest.replace_feature(features)
    return SparseConvTensor(features, indices, largest.spatial_shape, largest.batch_size)


sparse_add_hash_based = sparse_add


def _table_of(pairs: Tensor, rows: int) -> Tensor:
    """From [2, offsets, n] to [offsets, output rows]."""
    outputs = pairs[1].long().masked_fill(pairs[1] < 0, rows)
    return pairs.new_full((pairs.shape[1], rows + 1), -1).scatter(1, outputs, pairs[0])[:, :rows]


def _windows(features: Tensor, table: Tensor, absent: float) -> Iterator[Tensor]:
    padded = torch.cat([features, features.new_full((1, features.shape[1]), absent)])
    return (padded[rows] for rows in table.long())


def _convolve(features: Tensor, filters: Tensor, table: Tensor, *ending: Any) -> Tensor:
    """`filters` are [out, *kernel_size, in]. `ending` is the bias, the activation and its alpha."""
    bias, act_type, alpha = ending
    parts = zip(_windows(features, table, 0), filters.flatten(1, -2).unbind(1), strict=True)
    products = (rows @ weights.T for rows, weights in parts)
    first = next(products)
    out = sum(products, first.to(torch.promote_types(first.dtype, torch.float32)))
    return activated((out if bias is None else out + bias).to(first.dtype), act_type, alpha)


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    algo: Any = None,
    timer: Any = None,
    bias: Tensor | None = None,
    act_alpha: float = 0,
    act_beta: float = 0,
    act_type: Any = None,
) -> Tensor:
    table = _table_of(indice_pairs, num_activate_out)
    return _convolve(features, filters, table, bias, act_type, act_alpha)


indice_subm_conv = indice_conv


def indice_inverse_conv(
    features: Tensor, filters: Tensor, indice_pairs: Tensor, *rest: Any
) -> Tensor:
    return indice_conv(features, filters, indice_pairs.flip(0), *rest)


def implicit_gemm(features: Tensor, filters: Tensor, pair_fwd: Tensor, *rest: Any) -> Tensor:
    """Of spconv's further arguments, only the last four count: the bias and the activation."""
    given, defaults = list(rest[11:]), [None, 0, 0, None]
    bias, alpha, _, act_type = given + defaults[len(given) :]
    return _convolve(features, filters, pair_fwd, bias, act_type, alpha)


def indice_maxpool_implicit_gemm(features: Tensor, indice_pairs_fwd: Tensor, *_: Any) -> Tensor:
    largest = functools.reduce(
        torch.maximum, _windows(features.detach(), indice_pairs_fwd, -torch.inf)
    )
    # Every input that equals the maximum gets the whole gradient, through a term that is zero.
    ties = (
        (rows - rows.detach()).where(rows == largest, 0)
        for rows in _windows(features, indice_pairs_fwd, torch.nan)
    )
    return sum(ties, largest)


def indice_maxpool(
    features: Tensor, indice_pairs: Tensor, _: Tensor, num_activate_out: int
) -> Tensor:
    return indice_maxpool_implicit_gemm(features, _table_of(indice_pairs, num_activate_out))


def indice_avgpool_implicit_gemm(features: Tensor, indice_pairs_fwd: Tensor, *_: Any) -> Tensor:
    counts = (indice_pairs_fwd >= 0).sum(0).clamp(min=1)[:, None]
    return functools.reduce(torch.add, _windows(features, indice_pairs_fwd, 0)) / counts
