"""Stand-ins for tensors."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from voxen._core.symbols import Symbol
from voxen._graph.script import Step

Shapes = tuple[tuple[int, ...], tuple[int, ...]]  # One in each probe.


class Column(NamedTuple):
    """Says that a tensor is also a view of features of one channel. Truth values are 0 and 1."""

    base: Any
    is_flat: bool  # Whether it has lost the axis of the channels.


class Traced(Symbol):
    """The result of a step, of a graph's node, or both."""

    recording: Any
    step: Step | None
    piece: Any  # With `node`, where it is computed.
    node: int | None
    map: Any  # That its rows are on, if that is known.
    shapes: Shapes
    sizes: list[Any]  # Numbers, or None where nobody has asked yet.
    facts: tuple[torch.dtype, torch.device]
    fakes: Any  # See probes.py.
    column: Column | None
    may_lose_axes = False  # It comes of squeeze(), which takes away the axis of a single row too.

    __class__: Any = property(lambda _: torch.Tensor)

    @classmethod
    def make(cls, recording: Any, shapes: Shapes, dtype: torch.dtype, device: Any) -> Traced:
        with torch._C.DisableTorchFunction(), torch.inference_mode(False):
            blank = torch.empty(shapes[0], dtype=dtype, device="meta")
            made: Any = torch.Tensor._make_subclass(cls, blank)
        made.recording, made.shapes, made.facts = recording, shapes, (dtype, device)
        made.step = made.piece = made.node = made.map = made.fakes = made.column = None
        made.sizes = [None] * len(shapes[0])
        return made

    @property
    def shape(self) -> Any:  # type: ignore[override]
        return Shape(self.recording.size_of(self, axis) for axis in range(self.ndim))

    @property
    def ndim(self) -> int:  # type: ignore[override]
        if self.may_lose_axes:
            raise self.recording.refusal("it looks at the axes that squeeze() has left")
        return len(self.sizes)

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self.facts[0]

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.facts[1]

    @property
    def is_cuda(self) -> bool:  # type: ignore[override]
        return self.device.type == "cuda"

    @property
    def _version(self) -> int:  # type: ignore[override]
        return self.recording.prober.version_of(self)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: Any = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        return self.shape.numel()

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_inference(self) -> bool:
        return False

    def __len__(self) -> Any:
        if self.ndim == 0:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __iter__(self) -> Any:
        return iter(self.unbind())

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"<a traced tensor of {self.dtype}>"

    ndimension, nelement = dim, numel


class Shape(tuple[Any, ...]):
    """Stands for a torch.Size."""

    __class__: Any = property(lambda _: torch.Size)

    def numel(self) -> Any:
        product: Any = 1
        for size in self:
            product = product * size
        return product


class Opaque:
    """The base of stand-ins that cannot be looked at."""


def is_traced(value: Any) -> bool:
    return type(value) is Traced
