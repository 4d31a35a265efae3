"""Records the engine's operators as the nodes of graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from voxen._core import functions
from voxen._core.graph import Node
from voxen._core.norms import is_distributed
from voxen._core.operator import Collective, Operator, apply, draw_seed
from voxen._core.runtime import is_transformed
from voxen._graph.ambient import Ambient
from voxen._graph.numbers import is_number
from voxen._graph.pieces import Piece
from voxen._graph.recording import Recording
from voxen._graph.script import Step
from voxen._graph.tensors import Traced, is_traced
from voxen._graph.traced_maps import Route, TracedManager, TracedMap

# Gradients leave a graph together. So in distributed training a graph ends with a share of the
# parameters, and DistributedDataParallel can send those while the others are computed.
_SHARES, _LEAST_NODES = 4, 12

_PLACEHOLDERS = ("size", "onto")  # What an eager operator has in place of its maps.


class LayerRecording(Recording):
    """It is what front ends find as THREAD.recording."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        parameters = dict(self.model.named_parameters())
        self.names = {id(t): name for name, t in (*parameters.items(), *self.model.named_buffers())}
        splits = is_distributed() and self.ambient.has_gradients
        self._share = sum(map(Tensor.numel, parameters.values())) / _SHARES if splits else None

    def carry(self, features: Any, on: TracedMap) -> Any:
        if is_traced(features) and features.map is None and features.ndim == 2:
            features.map = on
            if self.exports and features.step.is_plain:  # A file has each input, in their order.
                self.node_of(self._piece_for(on.manager, []), features, on)
        return features

    def is_open(self, tensor: Any) -> bool:
        """Whether a node of the open graph computes it."""
        return is_traced(tensor) and tensor.piece is not None and tensor.piece is self.piece

    def piece_has_ambient(self) -> bool:
        """Whether gradients are now on or off as they are for the open graph."""
        return self.piece is not None and self.piece.ambient[:2] == Ambient.now()[:2]

    def _is_late(self, need: Any, on: TracedMap | None) -> bool:
        """Whether the open graph cannot take it as an input, since it follows from that graph."""
        if self.is_open(need):
            return need.map is not on
        step = (
            need.step if is_traced(need) or isinstance(need, TracedMap) or is_number(need) else None
        )
        if isinstance(need, TracedMap) and need in self.piece.known:  # type: ignore[union-attr]
            return False
        return step is not None and step.piece is self.piece

    def _is_full(self, piece: Piece) -> bool:
        if self._share is None or len(piece.graph.nodes) < _LEAST_NODES:
            return False
        with self.aside():
            return sum(map(Tensor.numel, piece.tensors)) >= self._share

    def _piece_for(self, manager: TracedManager, needs: Sequence[tuple[Any, Any]]) -> Piece:
        """`needs` are the features, maps and numbers that a node reads, with the features' maps."""
        if is_transformed():
            raise self.refusal("it runs layers under checkpointing or torch.func")
        self.observer.refuse_within_try()
        piece, ambient = self.piece, Ambient.now()
        if piece is not None and (
            piece.manager is not manager
            or not self.piece_has_ambient()
            or any(self._is_late(*need) for need in needs)
        ):
            self.close_piece()
        if self.piece is None:
            self.piece = Piece(manager, ambient)
            self.pieces.append(self.piece)
            self.first_layer = self.first_layer or self.observer.line
        return self.piece

    def node_of(self, piece: Piece, tensor: Any, on: TracedMap) -> int:
        if is_traced(tensor) and tensor.piece is piece:
            return tensor.node
        if not tensor.is_floating_point() or tensor.ndim != 2 or tensor.device != on.manager.device:
            raise self.refusal(
                f"a layer gets {tensor.ndim} axes of {tensor.dtype} on {tensor.device}"
            )
        step, channels = self.step_of(tensor), int(tensor.shape[1])
        if (step, on) not in piece.known:
            piece.known[step, on] = piece.add_input(
                on, self.step_of(on), step, channels, tensor.dtype
            )
        return piece.known[step, on]

    def _node_on(self, piece: Piece, on: TracedMap) -> int:
        if on not in piece.known:
            piece.add_input(on, self.step_of(on), None, 1, piece.dtype)
        return piece.known[on]

    def _features(
        self, piece: Piece, node: int, on: TracedMap, channels: int, dtype: Any
    ) -> Traced:
        shapes: Any = tuple((rows, channels) for rows in on.probes)
        made = Traced.make(self, shapes, dtype, on.manager.device)
        made.piece, made.node, made.map, made.sizes[1] = piece, node, on, channels
        return made

    def emit(
        self,
        op: str,
        operands: Sequence[Any],
        channels: int = 0,
        dtype: Any = None,
        **attributes: Any,
    ) -> Traced:
        """A node without parameters, on the rows of its operands."""
        first = operands[0]
        piece = self._piece_for(first.map.manager, [(each, first.map) for each in operands])
        inputs = [self.node_of(piece, each, first.map) for each in operands]
        if op == "cast":
            attributes["dtype"] = piece.dtype_attribute(dtype)
        node = piece.append(Node(op, "", inputs, attributes), first.map)
        channels = channels or int(first.shape[1])
        return self._features(piece, node, first.map, channels, dtype or first.dtype)

    def _name_after(self, piece: Piece, parameters: Sequence[Tensor], suffix: str) -> str:
        if any(map(is_traced, parameters)):
            raise self.refusal("a layer's weight is computed")
        path = next(filter(None, (self.names.get(id(each)) for each in parameters)), "")
        stem = path.removesuffix(f".{suffix}") if path.endswith(f".{suffix}") else None
        piece.tensors += parameters
        return piece.unique_name(stem or path.rpartition(".")[0] or "layer")

    def _route(self, op: Operator, inputs: Sequence[Any], maps: Any) -> Route:
        name = op.steps[0][0]
        if maps is None:
            return Route(name, [inputs[0].map] * len(inputs), inputs[0].map, {})
        if not hasattr(type(maps), "route"):
            raise self.refusal("it runs a layer on coordinates that it was not given")
        return maps.route(name, self.piece)

    def apply(self, op: Operator, tensors: Sequence[Any], maps: Any, collective: Any) -> Any:
        """Stands in for voxen._core.operator.apply()."""
        count = len(op.input_channels)
        inputs, parameters = tensors[:count], tensors[count:]
        self.has_changed |= op.trains
        if maps is None and not (is_traced(inputs[0]) and inputs[0].map is not None):
            return self._apply_outside(op, tensors, collective)
        route = self._route(op, inputs, maps)
        operands = len(op.nodes[count].inputs)
        places = [*route.inputs[:operands], *[route.result] * (count - operands)]
        upper = route.attributes.get("upper", ())
        needs = [*zip(inputs, places, strict=True), *((each, None) for each in (*places, *upper))]
        if op.is_layer and self.piece is not None and self._is_full(self.piece):
            self.close_piece()
        if any(self._is_read_later(each) for each in parameters if op.trains):
            self.close_piece()
        if op.draws:  # In its turn among PyTorch's own draws.
            seed = self.call(draw_seed, route.result.manager.device, needed=True)
            needs.append((self.integer(seed), None))
        piece = self._piece_for(route.result.manager, needs + [(route.result, None)] * route.onto)
        route = self._route(op, inputs, maps)
        values = [
            self.node_of(piece, *pair) for pair in zip(inputs[:operands], places, strict=False)
        ]
        values += [-1] * (count - operands)
        for index in range(count, len(op.nodes)):
            node = (
                self._headed(piece, op.nodes[index], route) if index == count else op.nodes[index]
            )
            if node.op == "add" and index > count:  # By now the result's map exists.
                values[count - 1] = self.node_of(piece, inputs[-1], route.result)
            own = [
                (t, name)
                for t, (name, *_, n) in zip(parameters, op.parameters, strict=True)
                if n == index
            ]
            name = own and self._name_after(piece, [t for t, _ in own], own[0][1].partition(".")[2])
            node = Node(
                node.op, name or "", [values[i] for i in node.inputs], dict(node.attributes)
            )
            values.append(self._append(piece, node, route.result, collective))
        if op.draws:
            piece.seeds[values[-1]] = seed
        return self._features(piece, values[-1], route.result, op.channels[-1], inputs[0].dtype)

    def _is_read_later(self, tensor: Tensor) -> bool:
        """Whether a call that waits for the open graph reads it as it is now."""
        return any(arg.value is tensor for step in self.after_piece for arg in step.args)

    def _headed(self, piece: Piece, node: Node, route: Route) -> Node:
        """An operator's first node, with the attributes that find its maps."""
        attributes = {
            key: value for key, value in node.attributes.items() if key not in _PLACEHOLDERS
        }
        attributes.update(route.attributes)
        if route.onto:
            attributes["onto"] = self._node_on(piece, route.result)
        upper = attributes.get("upper", ())
        if any(map(is_number, upper)):
            piece.uppers[len(piece.graph.nodes)] = self.step_of(tuple(upper))
            attributes["upper"] = [0] * len(upper)
        return node._replace(op=route.op, attributes=attributes)

    def _append(
        self, piece: Piece, node: Node, on: TracedMap, collective: Collective | None
    ) -> int:
        value = piece.append(node, on)
        if node.attributes.get("frozen") is False:
            piece.trains = True
            del node.attributes["frozen"]
        if node.attributes.get("synchronized"):
            assert collective is not None
            piece.collectives[value] = collective
        return value

    def _apply_outside(self, op: Operator, tensors: Sequence[Any], collective: Any) -> Traced:
        """For rows that are on no map."""
        first, constants = tensors[0], (Step.constant(op), Step.constant(collective))
        step = self.call(_apply_to_rows, *constants, *tensors, needed=op.trains)
        self.notes[step] = self.blame(
            f"it runs {op.steps[0][0]} on rows that are no sparse tensor's"
        )
        return self.tensor(step, (first.shape[0], op.channels[-1]), first.dtype, first.device)

    def prune(self, features: Any, mask: Any, source: Any, manager: Any) -> tuple[Any, TracedMap]:
        """Stands in for functions.prune()."""
        if type(source) is not TracedMap:
            raise self.refusal("it prunes coordinates that it was not given")
        kept, column = manager.generated(source.key[0]), mask.column if is_traced(mask) else None
        channels = int(features.shape[1])
        if (
            column
            and self.is_open(column.base)
            and column.base.map is source
            and features.is_floating_point()
        ):
            needs = [(features, source), (column.base, source), (source, None)]
            piece = self._piece_for(manager, needs)
            inputs = [self.node_of(piece, each, source) for each in (features, column.base)]
            node = piece.append(Node("prune", "", inputs, {}), kept)
            return self._features(piece, node, kept, channels, features.dtype), kept
        step = self.call(functions.prune, features, mask, source, manager)
        self.notes[step] = self.blame("its mask is not a comparison of one channel with a number")
        kept.step = self.item(step, 1)
        shape = kept.rows, channels
        return kept.carry(
            self.tensor(self.item(step, 0), shape, features.dtype, features.device)
        ), kept


def _apply_to_rows(op: Operator, collective: Any, *tensors: Tensor) -> Tensor:
    return apply(op, tensors, collective=collective)
