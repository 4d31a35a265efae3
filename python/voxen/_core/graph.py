"""A network as data. docs/networks.md lists the operators and their attributes."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from voxen import _engine


class Node(NamedTuple):
    op: str
    name: str
    inputs: list[int]
    attributes: dict[str, Any]  # Each is a number or a sequence of them.

    def number(self, name: str) -> float:
        value = self.attributes.get(name, 0)
        return value[0] if hasattr(value, "__len__") else value

    def packed(self) -> tuple[Any, ...]:
        """As the extension takes it."""
        attributes = tuple(
            (name, array("d", value if hasattr(value, "__len__") else [value]).tobytes())
            for name, value in self.attributes.items()
        )
        return self.op, self.name, array("i", self.inputs).tobytes(), attributes

    @classmethod
    def unpacked(cls, op: str, name: str, inputs: bytes, attributes: Any) -> Node:
        values = {key: array("d", data).tolist() for key, data in attributes}
        return cls(op, name, array("i", inputs).tolist(), values)


@dataclass
class Graph:
    dims: int = 0
    nodes: list[Node] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    def create(self, context: object) -> object:
        """The engine's network."""
        nodes = [node.packed() for node in self.nodes]
        return _engine.net_create(context, self.dims, nodes, array("i", self.outputs).tobytes())

    def fields(self) -> dict[int, int]:
        """For each node on a field, the position among the inputs of one that brings it."""
        found: dict[int, int] = {}
        position = 0
        for value, node in enumerate(self.nodes):
            if node.op == "input":
                if node.number("field"):
                    found[value] = position
                position += 1
            elif node.op not in ("quantize", "global_pool"):
                source = int(node.number("onto")) if "onto" in node.attributes else node.inputs[0]
                if source in found:
                    found[value] = found[source]
        return found

    def ancestors(self, outputs: list[int]) -> set[int]:
        """The nodes that the gradients of those reach."""
        reached = set(outputs)
        for value in reversed(range(len(self.nodes))):
            if value in reached:
                node = self.nodes[value]
                reached.update(
                    node.inputs[: {"prune": 1, "attention": 1, "argmax": 0}.get(node.op)]
                )
        return reached
