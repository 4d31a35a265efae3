"""Convolution layers."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from voxen._core.functions import multiply
from voxen._core.norms import Epilogue
from voxen._core.runtime import is_compiling, untraced, weight_and_bias
from voxen.spconv import checkpoints
from voxen.spconv.activation import activated
from voxen.spconv.core import ConvAlgo, SparseConvTensor, check_sparse, per_axis
from voxen.spconv.modules import FUSIBLE_FORWARDS, SparseModule
from voxen.spconv.pairing import pair, pair_inversely, paired_before
from voxen.spconv.shapes import Kind, Shape


class SparseConvolution(SparseModule):
    """`weight` is [out_channels, *kernel_size, in_channels], and `bias` [out_channels].

    As in spconv, a layer of size 1 without a stride reads the weight's elements as [in, out].
    """

    bias: Any
    act_type: Any = None
    act_alpha = act_beta = 0.0
    _pair = staticmethod(pair)

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Any = None,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        *,
        use_hash: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name)
        if groups != 1 or min(in_channels, out_channels) < 1:
            raise ValueError(
                f"in_channels ({in_channels}) and out_channels ({out_channels}) must be positive, "
                f"and groups ({groups}) must be 1"
            )
        self.ndim, self.in_channels, self.out_channels = ndim, in_channels, out_channels
        self.kernel_size = per_axis(kernel_size, ndim, "kernel_size", 1)
        self.stride = per_axis(stride, ndim, "stride", 1)
        self.padding = per_axis(padding, ndim, "padding", 0)
        self.dilation = per_axis(dilation, ndim, "dilation", 1)
        self.output_padding = per_axis(output_padding, ndim, "output_padding", 0)
        self.groups, self.subm, self.transposed, self.inverse = groups, subm, transposed, inverse
        self.indice_key, self.algo, self.fp32_accum = indice_key, algo, fp32_accum
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        if record_voxel_count and not (subm or inverse):
            self._record_voxel_count()
        stays = subm or (max(self.stride) == 1 and max(self.padding + self.output_padding) == 0)
        self.conv1x1 = max(self.kernel_size) == 1 and stays and not inverse
        shape = (out_channels, *self.kernel_size, in_channels)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.register_parameter(
            "bias", nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        limit = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -limit, limit)

    def _convert_saved(self, state_dict: Any, prefix: str, load: object) -> None:
        name = prefix + "weight"
        if isinstance(state_dict.get(name), Tensor):
            state_dict[name] = checkpoints.converted(self, state_dict[name], name, load)

    def _shape(self) -> Shape:
        size, dilation = tuple(self.kernel_size), tuple(self.dilation)
        if self.subm:
            return Shape.submanifold(size, dilation)
        window = size, tuple(self.stride), tuple(self.padding), dilation
        if self.transposed:
            return Shape(Kind.TRANSPOSED, *window, tuple(self.output_padding))
        return Shape(Kind.REGULAR, *window)

    def is_inverseable(self) -> bool:
        return self.indice_key is not None and not self.subm

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """The features of `add_input` are added before the activation."""
        out = (untraced(self._convolve) if is_compiling() else self._convolve)(input, None)
        if add_input is not None:
            out.features = out.features + add_input.features
        if self.act_type is not None:
            out.features = activated(out.features, self.act_type, self.act_alpha)
        return out

    def _convolve(self, input: SparseConvTensor, epilogue: Epilogue | None) -> SparseConvTensor:
        key, (weight, bias) = self.indice_key, weight_and_bias(self, "weight")
        if self.subm and not self.conv1x1 and isinstance(input, SparseConvTensor):
            kernel_map = paired_before(input, key, self.kernel_size, self.dilation)
            if kernel_map is not None:  # Most layers are such, and their time is mostly Python's.
                try:
                    rows = multiply(
                        "out_major", input.features, weight, bias, kernel_map, 1, epilogue
                    )
                except (ValueError, IndexError):
                    check_sparse(input)  # It names a wrong number of rows in spconv's terms.
                    raise
                return input.replace_feature(rows)
        source, features = check_sparse(input), input.features
        if self.conv1x1:
            layout, kernel_map, out = "pointwise", None, input.replace_feature(features)
        elif self.inverse:
            kernel_map, target = pair_inversely(input, source, tuple(self.kernel_size), key)
            layout, out = "out_major", input._moved(features, target)
        else:
            layout, (kernel_map, out) = "out_major", self._pair(input, source, self._shape(), key)
        out.features = multiply(layout, features, weight, bias, kernel_map, 1, epilogue)
        self._count_voxels(out)
        return out

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"bias={self.bias is not None}, indice_key={self.indice_key!r}"
        )


class _Forward(SparseConvolution):
    _ndim: int
    _kind = Kind.REGULAR

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        **options: Any,
    ) -> None:
        options.update(fp32_accum=fp32_accum, record_voxel_count=record_voxel_count)
        layer = in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        options.update(subm=self._kind is Kind.SUBMANIFOLD, indice_key=indice_key, algo=algo)
        super().__init__(self._ndim, *layer, transposed=self._kind is Kind.TRANSPOSED, **options)


class _Submanifold(_Forward):
    """The output has the input's rows. `stride` and `padding` are ignored."""

    _kind = Kind.SUBMANIFOLD


class _Transposed(_Forward):
    _kind = Kind.TRANSPOSED


class _Inverse(SparseConvolution):
    """Returns to the input rows of the layer with the same `indice_key`."""

    _ndim: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        indice_key: str | None,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **options: Any,
    ) -> None:
        options.update(bias=bias, inverse=True, indice_key=indice_key, algo=algo)
        super().__init__(self._ndim, in_channels, out_channels, kernel_size, **options)


class SparseConv1d(_Forward):
    _ndim = 1


class SparseConv2d(_Forward):
    _ndim = 2


class SparseConv3d(_Forward):
    _ndim = 3


class SparseConv4d(_Forward):
    _ndim = 4


class SubMConv1d(_Submanifold):
    _ndim = 1


class SubMConv2d(_Submanifold):
    _ndim = 2


class SubMConv3d(_Submanifold):
    _ndim = 3


class SubMConv4d(_Submanifold):
    _ndim = 4


class SparseConvTranspose1d(_Transposed):
    _ndim = 1


class SparseConvTranspose2d(_Transposed):
    _ndim = 2


class SparseConvTranspose3d(_Transposed):
    _ndim = 3


class SparseConvTranspose4d(_Transposed):
    _ndim = 4


class SparseInverseConv1d(_Inverse):
    _ndim = 1


class SparseInverseConv2d(_Inverse):
    _ndim = 2


class SparseInverseConv3d(_Inverse):
    _ndim = 3


class SparseInverseConv4d(_Inverse):
    _ndim = 4


FUSIBLE_FORWARDS.add(SparseConvolution.forward)
