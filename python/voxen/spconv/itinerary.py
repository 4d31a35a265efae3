"""Making a model's kernel maps ahead of its layers.

Layers ask for them one at a time, and each costs the same launches as all together would. So when
two inputs in a row have gone the same way from the same first layer, the next one gets all its
maps at that layer. A wrong guess costs time, and changes no result.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any

from voxen._core.maps import KernelMap, Key, Map
from voxen.spconv.sites import Extent, Layout

Build = Callable[[Layout, Any, Layout | None], tuple[KernelMap, Layout]]

# A GPU takes longer over such a table than the host over the rest of the layer, so it starts first.
_MANY_ROWS = 2**18

# The arguments of a Build, with maps numbered in the order in which layers got them.
Stop = tuple[int, Hashable, int | None]


@functools.lru_cache(maxsize=256)
def _last_trips(first_layer: Hashable) -> collections.deque[list[Stop]]:
    return collections.deque([[], []], maxlen=2)


def _request(source: Layout, shape: Hashable, onto: Layout | None) -> Hashable:
    return source.map.key, source.extent, shape, onto and (onto.map.key, onto.extent)


class Itinerary:
    """Of one input, from its first layer on."""

    def __init__(self, start: Layout, first_layer: Hashable, build: Build) -> None:
        self._build = build
        self._stops: list[Stop] = []
        self._numbers: dict[Key, int] = {start.map.key: 0}
        self._ahead: dict[Hashable, tuple[KernelMap, Map, Extent]] = {}
        trips = _last_trips(first_layer)
        before, last = tuple(trips)
        trips.append(self._stops)
        if before == last and len(last) > 1:
            # A layer that does need what fails here will meet the error itself.
            with contextlib.suppress(ValueError, RuntimeError):
                self._go_ahead(start, list(last))

    def _go_ahead(self, start: Layout, stops: list[Stop]) -> None:
        layouts = [start]
        for number, shape, onto in stops:
            arguments = layouts[number], shape, None if onto is None else layouts[onto]
            kernel_map, target = self._build(*arguments)
            self._ahead[_request(*arguments)] = kernel_map, target.map, target.extent
            if target not in layouts:
                layouts.append(target)
        start.core.prepare([found[0] for found in self._ahead.values()])

    def relate(
        self, source: Layout, shape: Hashable, onto: Layout | None
    ) -> tuple[KernelMap, Layout]:
        """What the Build gives."""
        found = self._ahead.pop(_request(source, shape, onto), None)
        if found is None:
            kernel_map, target = self._build(source, shape, onto)
            if kernel_map.out_rows >= _MANY_ROWS:
                source.core.prepare([kernel_map])
        else:
            kernel_map, made, extent = found
            target = onto or (source if made is source.map else Layout(source.core, made, extent))
        numbers = self._numbers
        if source.map.key in numbers and (onto is None or onto.map.key in numbers):
            self._stops.append((numbers[source.map.key], shape, onto and numbers[onto.map.key]))
            numbers.setdefault(target.map.key, len(numbers))
        return kernel_map, target
