"""MinkowskiFunctional: the functions of torch.nn.functional, applied to a tensor's features."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F

from voxen.minkowski.pointwise import features_of
from voxen.minkowski.tensor import Tensor


def _named_as(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    name = "logsigmoid" if function is F.logsigmoid else function.__name__.lstrip("_")
    wrapper.__name__ = wrapper.__qualname__ = name  # Pickle finds it by this name.
    return wrapper


def _rowwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        features = function(features_of(input), *args, **kwargs)
        return input._with(features)

    return _named_as(function, apply)


def _loss(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(input: Tensor, target: Any, *args: Any, **kwargs: Any) -> Any:
        return function(features_of(input), input._aligned(target), *args, **kwargs)

    return _named_as(function, apply)


threshold = _rowwise(F.threshold)
relu = _rowwise(F.relu)
hardtanh = _rowwise(F.hardtanh)
hardswish = _rowwise(F.hardswish)
relu6 = _rowwise(F.relu6)
elu = _rowwise(F.elu)
selu = _rowwise(F.selu)
celu = _rowwise(F.celu)
leaky_relu = _rowwise(F.leaky_relu)
prelu = _rowwise(F.prelu)
rrelu = _rowwise(F.rrelu)
glu = _rowwise(F.glu)
gelu = _rowwise(F.gelu)
logsigmoid = _rowwise(F.logsigmoid)
hardshrink = _rowwise(F.hardshrink)
tanhshrink = _rowwise(F.tanhshrink)
softsign = _rowwise(F.softsign)
softplus = _rowwise(F.softplus)
softmin = _rowwise(F.softmin)
softmax = _rowwise(F.softmax)
softshrink = _rowwise(F.softshrink)
gumbel_softmax = _rowwise(F.gumbel_softmax)
log_softmax = _rowwise(F.log_softmax)
tanh = _rowwise(F.tanh)
sigmoid = _rowwise(F.sigmoid)
hardsigmoid = _rowwise(F.hardsigmoid)
silu = _rowwise(F.silu)
batch_norm = _rowwise(F.batch_norm)
normalize = _rowwise(F.normalize)
linear = _rowwise(F.linear)
dropout = _rowwise(F.dropout)
alpha_dropout = _rowwise(F.alpha_dropout)

binary_cross_entropy = _loss(F.binary_cross_entropy)
binary_cross_entropy_with_logits = _loss(F.binary_cross_entropy_with_logits)
poisson_nll_loss = _loss(F.poisson_nll_loss)
cross_entropy = _loss(F.cross_entropy)
hinge_embedding_loss = _loss(F.hinge_embedding_loss)
kl_div = _loss(F.kl_div)
l1_loss = _loss(F.l1_loss)
mse_loss = _loss(F.mse_loss)
multilabel_margin_loss = _loss(F.multilabel_margin_loss)
multilabel_soft_margin_loss = _loss(F.multilabel_soft_margin_loss)
multi_margin_loss = _loss(F.multi_margin_loss)
nll_loss = _loss(F.nll_loss)
smooth_l1_loss = _loss(F.smooth_l1_loss)
soft_margin_loss = _loss(F.soft_margin_loss)
