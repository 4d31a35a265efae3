"""A layer's window, its offsets and the shape of its output."""

from __future__ import annotations

import enum
import functools
import itertools
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from voxen._core.symbols import deferred
from voxen.spconv.sites import Extent

Axes = tuple[int, ...]
S = TypeVar("S")

_BEYOND = 2**31 - 1  # Indices are not negative, so this far back there are none.


class Kind(enum.Enum):
    __hash__ = object.__hash__  # An enum's own runs in Python, on every layer's path.

    SUBMANIFOLD = "submanifold"
    REGULAR = "regular"
    TRANSPOSED = "transposed"


class Shape(NamedTuple):
    """All that decides a layer's kernel map, besides its input."""

    kind: Kind
    size: Axes
    stride: Axes
    padding: Axes
    dilation: Axes
    output_padding: Axes = ()
    idle: int = 0  # Further offsets, which meet nothing.

    @classmethod
    @functools.lru_cache(maxsize=1024)
    def submanifold(cls, size: Axes, dilation: Axes) -> Shape:
        padding = tuple(k // 2 * d for k, d in zip(size, dilation, strict=True))
        return cls(Kind.SUBMANIFOLD, size, (1,) * len(size), padding, dilation)

    def __str__(self) -> str:
        steps = f", stride {list(self.stride)}, padding {list(self.padding)}"
        return (
            f"a {self.kind.value} layer with kernel_size {list(self.size)}"
            f"{'' if self.kind is Kind.SUBMANIFOLD else steps} and dilation {list(self.dilation)}"
        )


@functools.lru_cache(maxsize=1024)
def offsets_of(shape: Shape) -> bytes:
    """The last axis varies fastest."""
    axes = zip(shape.size, shape.padding, shape.dilation, strict=True)
    positions = [range(-p, k * d - p, d) for k, p, d in axes]
    offsets = list(itertools.product(*positions))
    offsets += [(index - _BEYOND,) * len(positions) for index in range(shape.idle)]
    return array("i", itertools.chain.from_iterable(offsets)).tobytes()


def get_conv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> list[int]:
    """As in spconv, the dilation plays no part."""
    axes = zip(input_size, kernel_size, stride, padding, output_padding, strict=True)
    return [(n - 1) * s - 2 * p + k + extra for n, k, s, p, extra in axes]


def extent_rule(rule: Callable[[S, Extent], Extent]) -> Callable[[S, Extent], Extent]:
    """Caches and defers it. In a trace, constant sizes stay constant, as dense layers may need."""

    def describe(recording: Any, step: Any, shape: S, extent: Extent) -> Extent:
        if all(type(size) is int for size in extent[1:]):
            with recording.aside():
                return extent[0], *rule(shape, (1, *extent[1:]))[1:]
        sizes = (recording.integer(recording.item(step, axis)) for axis in range(1, len(extent)))
        return extent[0], *sizes

    return deferred(describe, plain=True, shared=True)(functools.lru_cache(maxsize=1024)(rule))


@extent_rule
def output_extent(shape: Shape, extent: Extent) -> Extent:
    window = extent[1:], shape.size, shape.stride, shape.padding, shape.dilation
    if shape.kind is Kind.TRANSPOSED:
        sizes = get_deconv_output_size(*window, shape.output_padding)
    else:
        sizes = get_conv_output_size(*window)
    if min(sizes) < 1:
        raise ValueError(
            f"{shape} turns the spatial_shape {list(extent[1:])} into {sizes}; use more padding"
        )
    return extent[0], *sizes
