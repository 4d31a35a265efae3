"""What TorchSparse's variants make of a layer's arguments: its offsets, and its output's sites."""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from array import array
from collections.abc import Iterable
from typing import NamedTuple

from voxen._core.maps import Geometry
from voxen.torchsparse.axes import ONES, ZEROS, Axes, centring, offsets_of


class Rule(enum.Enum):
    __hash__ = object.__hash__  # An enum's own runs in Python, on every layer's path.

    LEGACY = "1.4"
    ON_THE_FLY = "the default of 2.1"
    HASHMAP = "kmap_mode hashmap"
    MINKOWSKI = "kmap_mode hashmap with downsample_mode minkowski"


class Edge(enum.Enum):
    """Which of the sites that a layer reaches it keeps."""

    OPEN = "all"
    ABOVE_INPUT = "those that are below the input's least coordinate on no axis"
    DENSE = "those that a dense convolution has, of spatial_range or else of the input's extent"
    CLAMPED = "all, each moved into spatial_range"


class Shape(NamedTuple):
    """All that decides a layer's kernel map, besides its input. TorchSparse ignores dilation."""

    size: Axes
    stride: Axes
    padding: Axes
    generative: bool
    rule: Rule
    allows_negative: bool

    @property
    def keeps_sites(self) -> bool:
        return self.stride == ONES and not self.generative

    def unit_after(self, unit: Axes) -> Axes:
        """The step between the result's coordinates, by that between the input's."""
        return tuple(map(operator.mul, unit, self.stride)) if self.rule is Rule.LEGACY else ONES

    def last_outputs(self, last_inputs: Iterable[int]) -> Axes:
        axes = zip(last_inputs, self.size, self.stride, self.padding, strict=True)
        return tuple((last + 2 * p - (k - 1)) // s for last, k, s, p in axes)


class Plan(NamedTuple):
    pairs: Geometry
    backwards: Geometry  # The same pairs, for a transposed layer.
    reach: Geometry  # Generates the sites. It is `pairs` itself wherever that gives the same.
    edge: Edge


def _negated(offsets: Iterable[Axes]) -> list[Axes]:
    return [tuple(-x for x in each) for each in offsets]


def _geometry(shape: Shape, offsets: Iterable[Axes]) -> Geometry:
    packed = array("i", itertools.chain.from_iterable(offsets)).tobytes()
    return Geometry(shape.stride, packed, shape.generative)


@functools.lru_cache(maxsize=1024)
def plan(shape: Shape) -> Plan:
    size, stride, padding, generative, rule, _ = shape
    centred, padded = offsets_of(size, centring(size)), offsets_of(size, padding)
    tiles = all(s in (1, k) for s, k in zip(stride, size, strict=True))
    pairs, reach, edge = centred, centred, Edge.OPEN
    if generative:
        # The sites are at input + offset, and yet each reads the input at site + offset.
        pairs, edge = _negated(centred), Edge.CLAMPED
    elif shape.keeps_sites:
        if rule is Rule.ON_THE_FLY and len(centred) % 2 == 0:
            pairs = offsets_of(size, ZEROS)
    elif rule is Rule.ON_THE_FLY:
        pairs, reach, edge = padded, padded, Edge.DENSE
    elif tiles or rule is Rule.MINKOWSKI:
        reach = offsets_of(stride, ZEROS)
    elif rule is Rule.LEGACY:
        reach, edge = _negated(centred), Edge.ABOVE_INPUT
    else:
        reach, edge = padded, Edge.DENSE
    geometry = _geometry(shape, pairs)
    reaching = geometry if set(reach) == set(pairs) else _geometry(shape, reach)
    return Plan(geometry, geometry._replace(transposed=True), reaching, edge)
