"""Convolution."""

import math
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from voxen._core.functions import multiply
from voxen._core.norms import Epilogue
from voxen._core.runtime import eager, is_compiling, is_plain, untraced, weight_and_bias
from voxen._core.symbols import THREAD
from voxen.torchsparse import dialect
from voxen.torchsparse.axes import ONES, Axes, make_ntuple, per_axis
from voxen.torchsparse.config import settings
from voxen.torchsparse.pairing import pair_back, pair_in_place, pair_onwards, paired_before
from voxen.torchsparse.sequences import look_ahead
from voxen.torchsparse.shapes import Shape
from voxen.torchsparse.tensor import SparseTensor, check_sparse


class _Options(NamedTuple):
    padding: Any = 0
    dilation: Any = 1
    bias: bool = False
    transposed: bool = False
    generative: bool = False
    config: Any = None
    training: bool = False


# The arguments that follow `stride`, in 2.1 and in 1.4.
_OF_MODULE = (
    ("padding", "dilation", "bias", "transposed", "generative", "config"),
    ("dilation", "bias", "transposed"),
)
_OF_FUNCTION = (
    ("padding", "dilation", "config", "transposed", "generative", "training"),
    ("dilation", "transposed"),
)


def _options(orders: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Options:
    names = orders[dialect.is_legacy]
    if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
        raise TypeError(
            f"the arguments after stride are {', '.join(names)}, but {len(args)} were given by "
            f"position and {list(kwargs)} by name; {dialect.hint()}"
        )
    options = _Options(**dict(zip(names, args, strict=False)), **kwargs)
    if options.generative and not options.transposed:
        raise ValueError("a generative layer needs transposed=True")
    per_axis(options.dilation, "dilation", 1)
    return options._replace(padding=per_axis(options.padding, "padding", 0))


def _convolve(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    size: Axes,
    stride: Axes,
    options: Any,
    config: Any,
    epilogue: Epilogue | None = None,
) -> SparseTensor:
    check_sparse(x)
    if size == ONES and stride == ONES:
        order, features = x._in_any_order()
        kernel_map, out = None, x._with(features, order)
    else:
        shape = Shape(size, stride, options.padding, options.generative, *settings(config))
        if shape.keeps_sites:
            kernel_map, features, out = pair_in_place(x, shape, options.transposed)
        else:
            pair = pair_back if options.transposed and not options.generative else pair_onwards
            kernel_map, features, out = pair(x, shape, make_ntuple(options.dilation, 3))
    out._feats = multiply("conv", features, weight, bias, kernel_map, 1, epilogue, True)
    out._caches.note(out.stride, out._sites, out.spatial_range)
    return out


@eager
def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Any,
    bias: Tensor | None = None,
    stride: Any = 1,
    *args: Any,
    **kwargs: Any,
) -> SparseTensor:
    """`weight` is [volume, in, out]. The further arguments depend on the dialect:

    2.1  padding=0, dilation=1, config=None, transposed=False, generative=False, training=False
    1.4  dilation=1, transposed=False
    """
    options = _options(_OF_FUNCTION, args, kwargs)
    size, stride = per_axis(kernel_size, "kernel_size", 1), per_axis(stride, "stride", 1)
    if weight.ndim not in (2, 3) or math.prod(weight.shape[:-2]) != math.prod(size):
        raise ValueError(
            f"weight has the shape {list(weight.shape)}, but kernel_size {size} needs "
            f"[{math.prod(size)}, in, out]"
        )
    return _convolve(input, weight, bias, size, stride, options, options.config)


class Conv3d(nn.Module):
    """`kernel` is [volume, in, out], and `bias` [out]. The further arguments depend on the dialect:

    2.1  padding=0, dilation=1, bias=False, transposed=False, generative=False, config=None
    1.4  dilation=1, bias=False, transposed=False
    """

    bias: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        options = _options(_OF_MODULE, args, kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = per_axis(kernel_size, "kernel_size", 1)
        self.stride = per_axis(stride, "stride", 1)
        axes = zip(self.kernel_size, self.stride, options.padding, strict=True)
        self.padding = tuple(k // 2 if k % 2 == 1 and s == 1 else p for k, s, p in axes)
        self.dilation, self._config = options.dilation, options.config
        self.transposed, self.generative = bool(options.transposed), bool(options.generative)
        self.kernel_volume = math.prod(self.kernel_size)
        is_matrix = self.kernel_volume == 1 and (dialect.is_legacy or self.stride == ONES)
        offsets = () if is_matrix else (self.kernel_volume,)
        self.kernel = nn.Parameter(torch.empty(*offsets, in_channels, out_channels))
        bias = nn.Parameter(torch.empty(out_channels)) if options.bias else None
        self.register_parameter("bias", bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        channels = self.out_channels if self.transposed else self.in_channels
        limit = 1 / math.sqrt(channels * self.kernel_volume)
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -limit, limit)

    def __call__(self, input: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or THREAD.recording is not None or not is_plain(self, Conv3d):
            return super().__call__(input, *args, **kwargs)
        epilogue = look_ahead(self, sys._getframe(1))
        if epilogue is None:
            return self.forward(input, *args, **kwargs)
        out = self._run(input, epilogue)
        out._ahead = 1 + epilogue.relu
        return out

    def forward(self, input: SparseTensor) -> SparseTensor:
        return (untraced(self._run) if is_compiling() else self._run)(input, None)

    def _run(self, x: SparseTensor, epilogue: Epilogue | None) -> SparseTensor:
        weight, bias = weight_and_bias(self, "kernel")
        size, stride = self.kernel_size, self.stride
        if stride == ONES and not self.transposed:
            kernel_map = paired_before(x, size)
            if kernel_map is not None:  # Most layers are such, and their time is mostly Python's.
                rows = multiply("conv", x._feats, weight, bias, kernel_map, 1, epilogue, True)
                return x._with(rows, x._order)
        return _convolve(x, weight, bias, size, stride, self, self._config, epilogue)

    def extra_repr(self) -> str:
        flags = "".join(
            f", {name}=True" for name in ("transposed", "generative") if vars(self)[name]
        )
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, bias={self.bias is not None}{flags}"
        )
