"""The shape of a layer's window."""

import math
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxen._core.maps import Window
from voxen.minkowski.common import PerAxis, check_dimension, convert_to_int_list, positive_axes
from voxen.minkowski.enums import RegionType

AxisTypes = Sequence[RegionType] | None


class KernelRegion(NamedTuple):
    kernel_size: Any
    kernel_stride: Any
    kernel_dilation: Any
    region_type: RegionType
    offset: Any
    D: int


def _no_offsets() -> Tensor:
    return torch.empty(0, dtype=torch.int32, device="cpu")


def _has_offsets(offsets: Any) -> bool:
    return offsets is not None and len(offsets) > 0


def _mixed_offsets(sizes: Sequence[int], axis_types: AxisTypes, center: bool = True) -> Tensor:
    """The centre; then each cube axis repeats the offsets so far; then each cross axis's arm."""
    if axis_types is None or len(axis_types) != len(sizes):
        raise ValueError(f"axis_types is {axis_types}; give a RegionType for each axis")
    if not set(axis_types) <= {RegionType.HYPER_CUBE, RegionType.HYPER_CROSS}:
        raise ValueError(f"axis_types is {axis_types}; use HYPER_CUBE or HYPER_CROSS for each axis")
    offsets = [[0] * len(sizes)]
    for axis in sorted(range(len(sizes)), key=lambda axis: axis_types[axis]):
        first = -((sizes[axis] - 1) // 2) if center else 0
        steps = [step for step in range(first, first + sizes[axis]) if step != 0]
        bases = offsets if axis_types[axis] == RegionType.HYPER_CUBE else offsets[:1]
        offsets += [[*base[:axis], step, *base[axis + 1 :]] for base in bases for step in steps]
    return torch.tensor(offsets, dtype=torch.int32, device="cpu")


def _custom_offsets(offsets: Any, dimension: int) -> Tensor:
    table = torch.as_tensor(offsets if _has_offsets(offsets) else [], device="cpu")
    if table.ndim != 2 or table.shape[1] != dimension or table.is_floating_point():
        raise ValueError(
            f"a custom region needs region_offsets, integers of shape [offsets, {dimension}]"
        )
    return table.int()


def get_kernel_volume(
    region_type: RegionType,
    kernel_size: PerAxis,
    region_offset: Any,
    axis_types: AxisTypes,
    dimension: int,
) -> int:
    return KernelGenerator(
        kernel_size,
        region_type=region_type,
        region_offsets=region_offset,
        axis_types=axis_types,
        dimension=dimension,
    ).kernel_volume


def convert_region_type(
    region_type: RegionType,
    tensor_stride: PerAxis,
    kernel_size: PerAxis,
    up_stride: PerAxis,
    dilation: PerAxis,
    region_offset: Any,
    axis_types: AxisTypes,
    dimension: int,
    center: bool = True,
) -> tuple[RegionType, Tensor, int]:
    """The region type, its offsets if it is custom, and its volume.

    Offsets that come from `axis_types` are in coordinate units.
    """
    if axis_types is None and region_type != RegionType.HYBRID:
        volume = get_kernel_volume(region_type, kernel_size, region_offset, None, dimension)
        offsets = torch.as_tensor(region_offset) if _has_offsets(region_offset) else _no_offsets()
        return RegionType(region_type), offsets, volume
    stride, up, spacing = (
        torch.tensor(convert_to_int_list(values, dimension), dtype=torch.int32)
        for values in (tensor_stride, up_stride, dilation)
    )
    offsets = _mixed_offsets(convert_to_int_list(kernel_size, dimension), axis_types, center)
    return RegionType.CUSTOM, offsets * spacing * (stride // up), len(offsets)


class KernelGenerator:
    """A window's size, stride, dilation and region. Offsets count in units of the dilation."""

    def __init__(
        self,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Any = None,
        expand_coordinates: bool = False,
        axis_types: AxisTypes = None,
        dimension: int | None = -1,
    ) -> None:
        self.dimension = dimension = check_dimension(dimension)
        self.kernel_stride = positive_axes(stride, dimension, "stride")
        self.kernel_dilation = positive_axes(dilation, dimension, "dilation")
        self.is_transpose = is_transpose
        self.expand_coordinates = expand_coordinates
        self.axis_types = axis_types
        self.region_type = RegionType(region_type)
        self.region_offsets = _no_offsets()
        if self.region_type == RegionType.CUSTOM and axis_types is None:
            self.kernel_size = convert_to_int_list(kernel_size, dimension, "kernel_size")
            self.region_offsets = _custom_offsets(region_offsets, dimension)
            return
        self.kernel_size = positive_axes(kernel_size, dimension, "kernel_size")
        if axis_types is not None or self.region_type == RegionType.HYBRID:
            self.region_type = RegionType.CUSTOM
            self.region_offsets = _mixed_offsets(self.kernel_size, axis_types)
        elif self.region_type == RegionType.HYPER_CROSS and math.prod(self.kernel_size) % 2 == 0:
            raise ValueError(f"kernel_size is {kernel_size}, but a cross needs odd sizes")

    @property
    def kernel_volume(self) -> int:
        if self.region_type == RegionType.CUSTOM:
            return len(self.region_offsets)
        if self.region_type == RegionType.HYPER_CROSS:
            return 1 + sum(size - 1 for size in self.kernel_size)
        return math.prod(self.kernel_size)

    @property
    def requires_strided_coordinates(self) -> bool:
        return any(stride != 1 for stride in self.kernel_stride)

    def get_kernel(
        self, tensor_stride: PerAxis, is_transpose: bool
    ) -> tuple[RegionType, Tensor, int]:
        return convert_region_type(
            self.region_type,
            tensor_stride,
            self.kernel_size,
            self.kernel_stride if is_transpose else 1,
            self.kernel_dilation,
            self.region_offsets,
            self.axis_types,
            self.dimension,
        )

    def _window(self, transposed: bool, expand: bool) -> Window:
        size, offsets = self.kernel_size, None
        if self.region_type == RegionType.CUSTOM:
            with torch._C.DisableTorchFunction():  # A trace may take these for constants.
                size, offsets = [], array("i", self.region_offsets.flatten().tolist()).tobytes()
        stride, dilation = self.kernel_stride, self.kernel_dilation
        return Window(size, stride, dilation, self.region_type, transposed, expand, offsets)

    def _pools_by_cell(self) -> bool:
        return self.kernel_size == self.kernel_stride and self.region_type != RegionType.CUSTOM

    def __repr__(self) -> str:
        return (
            f"KernelGenerator(kernel_size={self.kernel_size}, stride={self.kernel_stride}, "
            f"dilation={self.kernel_dilation}, region_type={self.region_type.name})"
        )

    def _describe(self) -> str:
        region = "" if self.region_type == 0 else f", region_type={self.region_type.name}"
        return (
            f"kernel_size={self.kernel_size}, stride={self.kernel_stride}, "
            f"dilation={self.kernel_dilation}{region}"
        )


def generator_for(
    given: KernelGenerator | None, dimension: int | None, **window: Any
) -> KernelGenerator:
    """A layer's generator: the one that it was given, or one made from its other arguments."""
    if given is None:
        return KernelGenerator(dimension=dimension, **window)
    if dimension is not None and dimension > 0 and dimension != given.dimension:
        raise ValueError(
            f"dimension is {dimension}, but that of kernel_generator is {given.dimension}"
        )
    return given
