"""Sums of tensors on different sites, and layers on pairs that are given as tensors.

The latter run offset by offset in PyTorch, and are several times slower than the modules.
"""

from collections.abc import Iterable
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
    merging = lay_out(indices, extents.pop(), True).map.duplicates
    if merging is not None:
        features = functions.quantize(features, merging, Reduction.SUM)
        indices = indices[merging.indices("unique")]
    if len(features) == len(largest.features) and check_sparse(largest).map.duplicates is None:
        return largest.replace_feature(features)
    return SparseConvTensor(features, indices, largest.spatial_shape, largest.batch_size)


sparse_add_hash_based = sparse_add


Pairs = list[tuple[Tensor, Tensor]]  # The input rows and the output rows of each offset.


def _from_lists(pairs: Tensor, counts: Tensor) -> Pairs:
    inputs, outputs = pairs.long()
    return [(inputs[j, :count], outputs[j, :count]) for j, count in enumerate(counts.tolist())]


def _from_table(table: Tensor) -> Pairs:
    found = [(inputs, (inputs >= 0).nonzero()[:, 0]) for inputs in table.long()]
    return [(inputs[outputs], outputs) for inputs, outputs in found]


def _add_up(terms: Iterable[Tensor], pairs: Pairs, rows: int) -> Tensor:
    """`terms` has a row for each pair."""
    total = None
    for term, (_, outputs) in zip(terms, pairs, strict=True):
        wide = term.to(torch.promote_types(term.dtype, torch.float32))
        total = wide.new_zeros((rows, wide.shape[1])) if total is None else total
        total.index_put_((outputs,), wide, accumulate=True)  # Unlike index_add_, it repeats.
    assert total is not None
    return total.to(term.dtype)


def _convolve(features: Tensor, filters: Tensor, pairs: Pairs, rows: int, *ending: Any) -> Tensor:
    """`filters` are [out, *kernel_size, in]. `ending` is the bias, the activation and its alpha."""
    bias, act_type, alpha = ending
    parts = zip(pairs, filters.flatten(1, -2).unbind(1), strict=True)
    out = _add_up((features[inputs] @ weights.T for (inputs, _), weights in parts), pairs, rows)
    return activated(out if bias is None else out + bias.to(out.dtype), act_type, alpha)


def _take_maxima(features: Tensor, pairs: Pairs, rows: int) -> Tensor:
    inputs, outputs = map(torch.cat, zip(*pairs, strict=True))
    values, places = features[inputs], outputs[:, None].expand(-1, features.shape[1])
    largest = features.new_zeros((rows, features.shape[1]))
    largest.scatter_reduce_(0, places, values.detach(), "amax", include_self=False)
    # Every input that equals the maximum gets the whole gradient, through a term that is zero.
    ties = (values - values.detach()).where((values == largest[outputs]) & values.isfinite(), 0)
    return largest.index_add(0, outputs, ties)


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
    pairs = _from_lists(indice_pairs, indice_pair_num)
    return _convolve(features, filters, pairs, num_activate_out, bias, act_type, act_alpha)


indice_subm_conv = indice_conv


def indice_inverse_conv(
    features: Tensor, filters: Tensor, indice_pairs: Tensor, *rest: Any
) -> Tensor:
    return indice_conv(features, filters, indice_pairs.flip(0), *rest)


def implicit_gemm(features: Tensor, filters: Tensor, pair_fwd: Tensor, *rest: Any) -> Tensor:
    """Of spconv's further arguments, only the last four count: the bias and the activation."""
    given, defaults = list(rest[11:]), [None, 0, 0, None]
    bias, alpha, _, act_type = given + defaults[len(given) :]
    return _convolve(
        features, filters, _from_table(pair_fwd), pair_fwd.shape[1], bias, act_type, alpha
    )


def indice_maxpool(
    features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: int
) -> Tensor:
    return _take_maxima(features, _from_lists(indice_pairs, indice_pair_num), num_activate_out)


def indice_maxpool_implicit_gemm(features: Tensor, indice_pairs_fwd: Tensor, *_: Any) -> Tensor:
    return _take_maxima(features, _from_table(indice_pairs_fwd), indice_pairs_fwd.shape[1])


def indice_avgpool_implicit_gemm(features: Tensor, indice_pairs_fwd: Tensor, *_: Any) -> Tensor:
    pairs, counts = _from_table(indice_pairs_fwd), (indice_pairs_fwd >= 0).sum(0).clamp(min=1)
    return _add_up((features[inputs] for inputs, _ in pairs), pairs, len(counts)) / counts[:, None]
