"""Builds a graph from the operators that a model calls on symbols."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from voxen._core.functions import Combination, Reduction
from voxen._core.maps import Manager, Map
from voxen._core.runtime import autocast_dtype, autocast_dtype_of, is_transformed, wide_dtype
from voxen._core.symbols import Column, Symbol, TraceError
from voxen._graph.blame import blame
from voxen._graph.graph import Activation, Graph, Node
from voxen._graph.places import Crossing, FieldPlace, Items, Place, Planner, Reach
from voxen.minkowski.manager import Field


class Fed(NamedTuple):
    """One input of the graph."""

    features: Tensor
    core: Manager
    map: Map | Field
    manager: Any = None  # The front end's, if the model builds the tensor itself.


Feed = Callable[[list[Any]], Fed]  # From the things among a call's arguments.


def ambient() -> tuple[Any, ...]:
    """The state of the thread that decides what operators do."""
    return torch.is_grad_enabled(), autocast_dtype(False), autocast_dtype(True)


class Recording:
    """The methods under "Operators" stand in for the functions of voxen._core with their names."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.graph = Graph()
        self.planner: Planner | None = None
        self.feeds: list[Feed] = []
        self.tensors: list[Tensor] = []  # The graph's parameters, in its order.
        self.counters: list[Tensor] = []  # Norms' counts of batches, to be raised by each call.
        self.groups: dict[int, Any] = {}
        self.dtype: torch.dtype | None = None  # Of the graph's activations.
        self.input_dtypes: set[torch.dtype] = set()
        self.autocast: torch.dtype | None = None  # Its type, if a layer has met it.
        self.batch_statistics = False
        self.failure: TraceError | None = None
        self.symbols: list[weakref.ref[Symbol]] = []
        self.stand_ins: Any = None  # For the tensors that the model builds.
        self._ambient = ambient(), is_transformed()
        self._taken: set[str] = set()
        own = (*model.named_parameters(), *model.named_buffers())
        self._names = {id(tensor): name for name, tensor in own}

    def refusal(self, reason: str) -> TraceError:
        """The error to raise. The trace fails even if the model catches it."""
        error = TraceError(blame(self.model, reason))
        self.failure = self.failure or TraceError(*error.args)
        return error

    # Symbols

    def symbol(self, value: Any, place: Any, channels: int, dtype: Any, device: Any) -> Symbol:
        made = Symbol.make(self, value, place, channels, dtype, device)
        self.symbols.append(weakref.ref(made))
        return made

    def rows_of(self, symbol: Symbol) -> Any:
        if symbol.place is None:
            raise self.refusal("it depends on the number of rows")
        return symbol.place.rows

    def value_of(self, operand: Any) -> int:
        if type(operand) is not Symbol or operand.value is None:
            raise self.refusal("it computes with a tensor other than a sparse tensor's features")
        return operand.value

    def input(self, place: Place, channels: int, dtype: torch.dtype, feed: Feed) -> int:
        if self.planner is None:
            self.planner, self.graph.dims, self.dtype = place.planner, place.planner.dims, dtype
        if place.planner is not self.planner:
            raise self.refusal("its inputs have different coordinate managers")
        self.feeds.append(feed)
        self.input_dtypes.add(dtype)
        kind = {"field": True} if type(place) is FieldPlace else {}
        return self._append(Node("input", "", [], {"channels": channels, **kind}), place)

    def node_on(self, place: Place) -> int:
        """A map that arrives without features enters with a channel that nothing reads."""
        if place.node is not None:
            return place.node
        locate = place.locate_input
        assert locate is not None and self.dtype is not None

        def feed(things: list[Any]) -> Fed:
            core, found = locate(things)
            return Fed(torch.empty((found.rows, 1), device=core.device), core, found)

        return self.input(place, 1, self.dtype, feed)

    def _append(self, node: Node, place: Place) -> int:
        if (ambient(), is_transformed()) != self._ambient:
            raise self.refusal("it switches gradients, autocast or checkpointing on or off")
        self.graph.nodes.append(node)
        if place.node is None:
            place.node = len(self.graph.nodes) - 1
        return len(self.graph.nodes) - 1

    def emit(
        self,
        op: str,
        operands: Sequence[Any],
        place: Place | None = None,
        channels: int | None = None,
        parameters: Sequence[Tensor | None] = (),
        **attributes: Any,
    ) -> Symbol:
        inputs, first = [self.value_of(operand) for operand in operands], operands[0]
        dtype = first.dtype
        for operand in operands:
            dtype = torch.promote_types(dtype, operand.dtype)
        node = Node(op, "", inputs, attributes)
        given = [parameter for parameter in parameters if parameter is not None]
        if given:
            node = node._replace(name=self._name_after(given, node.suffixes()[0]))
            self.tensors += given
        place = place or first.place
        value = self._append(node, place)
        return self.symbol(value, place, channels or first.channels, dtype, first.device)

    # Parameters

    def owns(self, tensor: Any) -> bool:
        return id(tensor) in self._names

    def constant(self, like: Symbol, value: float) -> Tensor:
        """For a parameter that the layer lacks and its node needs."""
        with torch._C.DisableTorchFunction(), torch.inference_mode(False):
            made = torch.full((like.channels,), value, dtype=wide_dtype(like), device=like.device)
        self._names[id(made)] = ""
        return made

    def _name_after(self, parameters: Sequence[Tensor], suffix: str) -> str:
        if not all(map(self.owns, parameters)):
            raise self.refusal("a weight is computed, or belongs to no submodule")
        path = next(filter(None, (self._names[id(each)] for each in parameters)), "")
        stem = path.removesuffix(f".{suffix}") if path.endswith(f".{suffix}") else None
        name = stem = stem or path.rpartition(".")[0] or "layer"
        uses = 1
        while name in self._taken:
            uses += 1
            name = f"{stem}#{uses}"
        self._taken.add(name)
        return name

    def _product(
        self, op: str, x: Symbol, reach: Reach | None, widths: tuple[int, int], **settings: Any
    ) -> Symbol:
        """A layer with a weight and a bias, which runs in autocast's type."""
        weight, bias = settings["parameters"]
        self.value_of(x)
        if x.channels != widths[0]:
            raise self.refusal(f"a layer for {widths[0]} channels gets {x.channels}")
        dtype = autocast_dtype_of(x)
        if dtype is None and x.dtype is not weight.dtype:
            raise self.refusal(f"a layer with {weight.dtype} weights gets {x.dtype} features")
        if op != "channelwise":
            settings["out_channels"] = widths[1]
        if reach is not None:
            settings.update(self._reach(x, reach))
        out = self.emit(op, [x], channels=widths[1], bias=bias is not None, **settings)
        if dtype is not None:
            self.dtype = self.autocast = dtype
            out.facts = out.channels, dtype, out.device
        return out

    def _reach(self, x: Symbol, reach: Reach) -> dict[str, Any]:
        self._expect(x, reach.source)
        onto = {"onto": self.node_on(reach.target)} if reach.onto else {}
        return {"place": reach.target, **reach.attributes, **onto}

    def _expect(self, x: Any, place: Place) -> None:
        self.value_of(x)
        if x.place is not place:
            raise self.refusal("it puts features on another map than their own")

    def _items(self, links: Any) -> Items:
        if not isinstance(links, Items):
            raise self.refusal("it moves features along links that it made from coordinates")
        return links

    # Operators

    def convolve(self, x: Symbol, kernel: Tensor, bias: Any, reach: Reach, groups: int = 1) -> Any:
        widths = kernel.shape[-2] * groups, kernel.shape[-1]
        settings = {"groups": groups} if groups > 1 else {}
        return self._product("conv", x, reach, widths, parameters=(kernel, bias), **settings)

    def convolve_out_major(self, x: Symbol, weight: Tensor, bias: Any, reach: Reach) -> Symbol:
        widths = weight.shape[-1], weight.shape[0]
        return self._product("conv", x, reach, widths, parameters=(weight, bias), out_major=True)

    def multiply_rows(self, x: Symbol, weight: Tensor, bias: Any) -> Symbol:
        widths = weight.shape[-1], weight.shape[0]
        return self._product("conv", x, None, widths, parameters=(weight, bias))

    def convolve_channelwise(self, x: Symbol, kernel: Tensor, bias: Any, reach: Reach) -> Symbol:
        widths = kernel.shape[-1], kernel.shape[-1]
        return self._product("channelwise", x, reach, widths, parameters=(kernel, bias))

    def pool(self, x: Symbol, reach: Reach, reduction: Reduction, by_cell: bool) -> Symbol:
        return self.emit("pool", [x], reduction=reduction, by_cell=by_cell, **self._reach(x, reach))

    def quantize(self, x: Symbol, links: Any, reduction: Reduction) -> Symbol:
        if isinstance(links, Crossing):
            field, target, corners = links
            self._expect(x, field)
            is_new = target.node is None
            where: Any = {"stride": target.key[0]} if is_new else {"onto": target.node}
            return self.emit("quantize", [x], target, reduction=reduction, corners=corners, **where)
        rows, origin = self._items(links)
        self._expect(x, rows)
        return self.emit("global_pool", [x], origin, reduction=reduction)

    def slice_rows(self, x: Symbol, links: Any) -> Symbol:
        if isinstance(links, Crossing):
            self._expect(x, links.map)
            return self.emit(
                "slice", [x], links.field, onto=links.field.node, corners=links.corners
            )
        rows, origin = self._items(links)
        self._expect(x, origin)
        return self.emit("spread", [x], rows, onto=self.node_on(rows))

    interpolate = slice_rows

    def prune(self, x: Symbol, mask: Any, source: Place, planner: Planner) -> tuple[Symbol, Place]:
        if type(mask) is not Column or mask.dtype is not torch.bool:
            raise self.refusal("its mask is not a comparison of one channel with a number")
        self._expect(x, source)
        self._expect(mask.base, source)
        kept = self.emit("prune", [x, mask.base], planner.generated(source.key[0]))
        kept.facts = x.facts
        return kept, kept.place

    def broadcast(self, x: Symbol, per_item: Symbol, links: Any, how: Combination) -> Symbol:
        rows, origin = self._items(links)
        self._expect(x, rows)
        self._expect(per_item, origin)
        return self.emit("broadcast", [x, per_item], combination=how)

    def unite(
        self, x: Symbol, others: Any, maps: Sequence[Place], planner: Planner, how: Combination
    ) -> tuple[Symbol, Place]:
        self._expect(x, maps[0])
        for other, place in zip(others, maps[1:], strict=True):
            self._expect(other, place)
            root = place.root if place.root is x.place.root else None
            x = self.emit(
                "union", [x, other], planner.generated(place.key[0], root), combination=how
            )
        if not others:
            raise self.refusal("it takes the union of a single tensor")
        return x, x.place

    def instance_norm(self, x: Symbol, weight: Any, bias: Any, links: Any, eps: float) -> Symbol:
        self._expect(x, self._items(links).rows)
        return self.emit("instance_norm", [x], parameters=self._or(x, weight, bias), epsilon=eps)

    def batch_norm(self, x: Symbol, module: Any) -> Symbol:
        return module(x)

    # What PyTorch's own calls become

    def _or(self, x: Symbol, scale: Tensor | None, shift: Tensor | None) -> tuple[Tensor, Tensor]:
        return (
            self.constant(x, 1) if scale is None else scale,
            self.constant(x, 0) if shift is None else shift,
        )

    def linear(self, x: Symbol, weight: Tensor, bias: Tensor | None) -> Symbol:
        self.value_of(x)
        widths = weight.shape[1], weight.shape[0]
        return self._product("linear", x, None, widths, parameters=(weight, bias))

    def normalize(
        self, x: Symbol, values: Sequence[Any], training: bool, momentum: float, eps: float
    ) -> Symbol:
        """`values` are the weight, the bias, the running mean and the running variance."""
        self.value_of(x)
        weight, bias, mean, variance = values
        parameters = *self._or(x, weight, bias), *reversed(self._or(x, variance, mean))
        settings: dict[str, Any] = {} if training else {"frozen": True}
        self.batch_statistics |= training
        return self.emit(
            "batch_norm", [x], parameters=parameters, epsilon=eps, momentum=momentum, **settings
        )

    def synchronize(self, norm: Symbol, group: Any) -> None:
        value = self.value_of(norm)
        self.graph.nodes[value].attributes["synchronized"] = True
        self.groups[value] = group

    def activate(self, x: Symbol, function: Activation, a: float = 0, b: float = 0) -> Symbol:
        return self.emit("activation", [x], function=function, a=a, b=b)

    def join(self, op: str, operands: Sequence[Any]) -> Symbol:
        """The sum, product, quotient or concatenation of features on one map."""
        self.value_of(operands[0])
        for operand in operands:
            self._expect(operand, operands[0].place)
        widths = [operand.channels for operand in operands]
        if op != "concat" and len(set(widths)) > 1:
            raise self.refusal(f"it broadcasts between {widths[0]} and {widths[1]} channels")
        return self.emit(op, operands, channels=sum(widths) if op == "concat" else None)

    def overwrite(self, target: Any, result: Symbol) -> Symbol:
        """Completes an operation in place."""
        if self.graph.nodes[self.value_of(target)].op == "input":
            raise self.refusal("it changes its input in place")
        target.value = result.value
        return target
