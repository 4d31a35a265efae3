"""The rows of each batch item. Taking every item in turn costs one pass, backward too."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxen._core.maps import Map, PointMap
from voxen._core.runtime import is_transformed


class _GradientCarrier(torch.autograd.Function):
    """Has the gradient of features[order], but for values only -0.0, which adds nothing.

    Indexing would give each item a gradient as large as all the features. Adding a part of this to
    an item's values gives it the same gradient through one shared step.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, order: Tensor) -> Tensor:
        ctx.order = order  # Not saved, so that each item may have a backward pass of its own.
        return features.new_full((), -0.0).expand(features.shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.new_empty(grad.shape).index_copy_(0, ctx.order, grad), None


class _Carriers(NamedTuple):
    features: weakref.ref[Tensor]
    version: int
    parts: tuple[Tensor, ...]


class Items:
    def __init__(self, origin: Map, links: PointMap) -> None:
        with torch.inference_mode(False):  # A later pass may need a gradient.
            self._order = links.indices("members")
        indices = origin.coordinates()[:, 0].tolist()
        self._places = {index: place for place, index in enumerate(indices)}
        # The last part is empty, and stands for every index that does not occur.
        self._sizes = [*links.indices("starts").diff().tolist(), 0]
        self._rows = self._order.split(self._sizes)
        self._carriers: weakref.WeakKeyDictionary[object, _Carriers] = weakref.WeakKeyDictionary()

    def _place(self, index: int) -> int:
        return self._places.get(int(index), -1)

    def all_indices(self) -> range:
        """From 0 to the largest batch index."""
        lowest = min(self._places, default=0)
        if lowest < 0:
            raise ValueError(f"batch index {lowest} cannot index a list; count them from 0")
        return range(max(self._places, default=-1) + 1)

    def all_rows(self) -> list[Tensor]:
        """Copies, which the caller may change."""
        rows = self._order.clone().split(self._sizes)
        return [rows[self._place(index)] for index in self.all_indices()]

    def rows(self, index: int) -> Tensor:
        return self._rows[self._place(index)]

    def features(self, owner: object, features: Tensor, index: int) -> Tensor:
        """A copy of an item's rows. Calls share their backward step while `owner` lives."""
        place = self._place(index)
        if not (features.requires_grad and torch.is_grad_enabled()) or is_transformed():
            return features[self._rows[place]]
        kept = self._carriers.get(owner)
        if kept is None or kept.features() is not features or kept.version != features._version:
            parts = _GradientCarrier.apply(features, self._order).split(self._sizes)
            kept = _Carriers(weakref.ref(features), features._version, parts)
            self._carriers[owner] = kept
        return features.detach()[self._rows[place]] + kept.parts[place]


_known: weakref.WeakKeyDictionary[object, Items] = weakref.WeakKeyDictionary()


def items_of(target: object, find_batches: Callable[[], tuple[Map, PointMap]]) -> Items:
    """The items of a map or a field, which are kept as long as it is."""
    items = _known.get(target)
    if items is None:
        items = _known[target] = Items(*find_batches())
    return items
