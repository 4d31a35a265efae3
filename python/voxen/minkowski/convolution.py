"""Convolution layers."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from voxen._core import functions
from voxen._core.maps import KernelMap, Map, Window
from voxen._core.norms import Epilogue
from voxen._core.runtime import eager, weight_and_bias
from voxen.minkowski.common import MinkowskiModuleBase, Operation, PerAxis
from voxen.minkowski.enums import ConvolutionMode, RegionType
from voxen.minkowski.kernels import KernelGenerator, generator_for
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse, output_map


def relate_keys(
    window: Window,
    in_key: CoordinateMapKey,
    out_key: CoordinateMapKey | None,
    manager: CoordinateManager,
) -> KernelMap:
    """The kernel map of an autograd function's keys. An unset `out_key` is filled in."""
    given = manager._map(out_key) if out_key is not None and out_key.is_key_set() else None
    kernel_map, target = manager._relate(manager._map(in_key), given, window)
    if out_key is not None:
        out_key._bind(target)
    return kernel_map


class MinkowskiConvolutionFunction(Operation):
    _transposed = False

    @classmethod
    @eager
    def apply(
        cls,
        input_features: Tensor,
        kernel_weights: Tensor,
        kernel_generator: KernelGenerator,
        convolution_mode: ConvolutionMode,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None,
        coordinate_manager: CoordinateManager,
    ) -> Tensor:
        window = kernel_generator._window(cls._transposed, kernel_generator.expand_coordinates)
        kernel_map = relate_keys(
            window, in_coordinate_map_key, out_coordinate_map_key, coordinate_manager
        )
        return functions.multiply("conv", input_features, kernel_weights, None, kernel_map)


class MinkowskiConvolutionTransposeFunction(MinkowskiConvolutionFunction):
    _transposed = True


def _draw_uniformly(layer: Any, fan: int) -> None:
    limit = 1 / math.sqrt(fan)
    with torch.no_grad():
        for parameter in (layer.kernel, layer.bias):
            if parameter is not None:
                parameter.uniform_(-limit, limit)


def _parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, dtype=torch.float32))


class MinkowskiConvolutionBase(MinkowskiModuleBase):
    """`kernel` is [volume, in_channels / groups, out_channels], and `bias` [1, out_channels].

    With one offset and no stride, `kernel` lacks the first axis.
    """

    is_transpose = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
        *,
        groups: int = 1,
        has_bias: bool = False,
        generate_new_coords: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        is_transpose: bool | None = None,
    ) -> None:
        super().__init__()
        if (
            min(in_channels, out_channels, groups) < 1
            or math.gcd(in_channels, out_channels) % groups
        ):
            raise ValueError(
                f"in_channels ({in_channels}) and out_channels ({out_channels}) must be positive "
                f"multiples of groups ({groups})"
            )
        expand_coordinates = expand_coordinates or generate_new_coords
        if is_transpose is not None:
            self.is_transpose = is_transpose
        self.kernel_generator = shape = generator_for(
            kernel_generator,
            dimension,
            kernel_size=kernel_size,
            stride=stride,
            dilation=dilation,
            region_type=region_type,
            is_transpose=self.is_transpose,
            expand_coordinates=expand_coordinates,
        )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.groups = groups
        self.dimension = shape.dimension
        self.expand_coordinates = expand_coordinates
        self.convolution_mode = convolution_mode
        self.use_mm = shape.kernel_volume == 1 and not shape.requires_strided_coordinates
        offsets = [] if self.use_mm else [shape.kernel_volume]
        self.kernel = _parameter(*offsets, in_channels // groups, out_channels)
        self.bias = _parameter(1, out_channels) if bias or has_bias else None
        self.reset_parameters(self.is_transpose)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        channels = self.out_channels if is_transpose else self.in_channels
        _draw_uniformly(self, channels // self.groups * self.kernel_generator.kernel_volume)

    @eager
    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        """`coordinates`, a sparse tensor, a key or int32 rows, fixes the output's coordinates."""
        check_sparse(input)
        kernel_map, target = self._locate(input, output_map(input, coordinates))
        return input._moved(self._convolve(input, kernel_map), target)

    def _locate(self, input: SparseTensor, target: Map | None) -> tuple[KernelMap | None, Map]:
        source, manager = input._key._target, input._manager
        if self.use_mm and (target is None or target is source):
            manager._check_dimension(self.dimension)
            source.carry(input._F)
            return None, source
        window = self.kernel_generator._window(self.is_transpose, self.expand_coordinates)
        return manager._relate(source, target, window)

    def _convolve(
        self, input: SparseTensor, kernel_map: KernelMap | None, epilogue: Epilogue | None = None
    ) -> Tensor:
        layer = *weight_and_bias(self, "kernel"), kernel_map, self.groups
        return functions.multiply("conv", input._F, *layer, epilogue)

    def extra_repr(self) -> str:
        groups = f", groups={self.groups}" if self.groups > 1 else ""
        window = self.kernel_generator._describe()
        return f"in={self.in_channels}, out={self.out_channels}, {window}{groups}"


class MinkowskiConvolution(MinkowskiConvolutionBase):
    """y[u] = bias + the sum over offsets j of x[u + offset[j]] @ kernel[j]."""


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    """y[v + offset[j]] += x[v] @ kernel[j], on the manager's map of the finer stride."""

    is_transpose = True


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    """A transposed convolution onto a new map of every site that the input reaches."""

    is_transpose = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
        *,
        groups: int = 1,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            dilation,
            bias,
            kernel_generator,
            expand_coordinates=True,
            convolution_mode=convolution_mode,
            dimension=dimension,
            groups=groups,
        )


class MinkowskiChannelwiseConvolution(MinkowskiModuleBase):
    """A convolution of each channel with its own kernel: `kernel` is [volume, in_channels]."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = -1,
        *,
        has_bias: bool = False,
    ) -> None:
        super().__init__()
        if in_channels < 1:
            raise ValueError(f"in_channels is {in_channels}; it must be positive")
        self.kernel_generator = generator_for(
            kernel_generator, dimension, kernel_size=kernel_size, stride=stride, dilation=dilation
        )
        self.in_channels = in_channels
        self.dimension = self.kernel_generator.dimension
        self.kernel_shape = self.kernel_generator.kernel_volume, in_channels
        self.kernel = _parameter(*self.kernel_shape)
        self.bias = _parameter(1, in_channels) if bias or has_bias else None
        self.reset_parameters()

    def reset_parameters(self, is_transpose: bool = False) -> None:
        _draw_uniformly(self, self.kernel.numel())

    @eager
    def forward(self, input: SparseTensor, coords: Any = None) -> SparseTensor:
        """`coords` is ignored, as by MinkowskiEngine."""
        source = check_sparse(input)
        window = self.kernel_generator._window(False, False)
        kernel_map, target = input._manager._relate(source, None, window)
        features = functions.multiply("channelwise", input._F, self.kernel, self.bias, kernel_map)
        return input._moved(features, target)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, {self.kernel_generator._describe()}"
