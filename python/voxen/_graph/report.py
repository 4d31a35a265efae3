"""voxen.report."""

from dataclasses import dataclass
from typing import Any, cast

from torch import nn

from voxen._graph import twins


@dataclass(frozen=True)
class Report:
    """What voxen.compile has made of a model."""

    graphs: int  # Calls of a graph in the last forward pass.
    eager_layers: int  # Sparse convolutions and poolings that ran outside a graph in it.
    traces: int  # How often the model or a part of it has been traced.
    reasons: tuple[str, ...]  # Why modules are eager, and why calls run in PyTorch.

    def __str__(self) -> str:
        head = (
            f"graphs in the last forward pass: {self.graphs}\n"
            f"sparse layers outside them: {self.eager_layers}\n"
            f"traces so far: {self.traces}"
        )
        return "\n".join([head, *(f"- {reason}" for reason in self.reasons)])


def report(compiled: nn.Module) -> Report:
    """For a model from voxen.compile(), which may be wrapped in DistributedDataParallel."""
    if isinstance(compiled, nn.parallel.DistributedDataParallel):
        compiled = compiled.module
    if twins.original(compiled) is compiled:
        raise TypeError(f"the {type(compiled).__name__} has not been through voxen.compile")
    shared = cast(Any, compiled)._voxen.shared
    return Report(shared.graphs, shared.eager_layers, shared.traces, tuple(shared.reasons.values()))
