"""Writing a graph from modules that only hold its parameters."""

import functools
import itertools
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor, nn

from voxen._core.activations import Activation
from voxen._core.functions import Reduction
from voxen._core.graph import Graph, Node
from voxen._core.norms import is_distributed, running_values, with_defaults
from voxen._core.runtime import DTYPES

DIMS = 3


class Variant(NamedTuple):
    """What a graph depends on, besides the model."""

    dtype: Any  # Of the parameters.
    condition: str | None = None
    is_masked: bool = False


class Holder(nn.Module):
    """Members under the names that a checkpoint gives them. None leaves one out."""

    def __init__(self, *numbered: nn.Module, **named: Any) -> None:
        super().__init__()
        for name, member in [*enumerate(numbered), *named.items()]:
            if member is not None:
                setattr(self, str(name), member)

    def __getitem__(self, name: int | str) -> Any:
        return getattr(self, str(name))


def batch_norm(channels: int, affine: bool = True) -> nn.Module:
    return nn.BatchNorm1d(channels, eps=1e-3, momentum=0.01, affine=affine)


def _cube(side: int, centred: bool) -> dict[str, Any]:
    """A window with spconv's order of offsets."""
    steps = [step - side // 2 * centred for step in range(side)]
    return {"region": 2, "offsets": list(itertools.chain(*itertools.product(steps, repeat=DIMS)))}


class Draft:
    """Each method appends nodes, and returns the last."""

    def __init__(self, model: nn.Module, variant: Variant) -> None:
        self.variant = variant
        self.graph = Graph(DIMS)
        self.tensors: list[Tensor] = []
        self.inputs: list[str] = []
        self.counters: list[Tensor] = []  # Of the batch norms that train.
        self.groups: dict[int, Any] = {}  # The processes of each synchronised norm.
        self.trains = False
        self.is_for_one_pass = False
        self._names = {module: name for name, module in model.named_modules()}

    def node(self, op: str, *inputs: int, name: str = "", **attributes: Any) -> int:
        self.graph.nodes.append(Node(op, name, list(inputs), attributes))
        return len(self.graph.nodes) - 1

    def _own(self, module: nn.Module, *tensors: Any) -> str:
        """Takes a module's tensors for the next node, and returns its name."""
        self.tensors += [each for each in tensors if each is not None]
        return self._names[module]

    def input(self, name: str, channels: int, dtype: Any = None) -> int:
        self.inputs.append(name)
        own = {} if dtype is None else {"dtype": DTYPES.index(dtype)}
        return self.node("input", name=name, channels=channels, **own)

    def linear(self, layer: Any, x: int) -> int:
        name = self._own(layer, layer.weight, layer.bias)
        has_bias = layer.bias is not None
        return self.node("linear", x, name=name, out_channels=len(layer.weight), bias=has_bias)

    def conv(self, layer: Any, x: int, onto: int | None = None) -> int:
        """One of spconv's: submanifold, or strided by its size, or the inverse of that."""
        name = self._own(layer, layer.weight, layer.bias)
        side = layer.kernel_size[0]
        is_tiling = (
            layer.subm or layer.inverse or ({*layer.stride}, {*layer.padding}) == ({side}, {0})
        )
        if (
            {*layer.kernel_size} != {side}
            or {*layer.dilation, layer.groups} != {1}
            or not is_tiling
            or layer.act_type
        ):
            raise ValueError(
                f"{name} has a window, groups or an activation that the model's graph lacks"
            )
        window = _cube(side, layer.subm) | ({} if layer.subm else {"stride": side})
        if onto is not None:
            window |= {"transposed": True, "onto": onto}
        elif layer.subm and side > 1:
            window["onto"] = x  # So that it keeps the rows that share a site.
        own = {"out_channels": len(layer.weight), "bias": layer.bias is not None}
        # spconv reads a pointwise weight as [in, out], whatever its shape says.
        return self.node("conv", x, name=name, out_major=side > 1, **own, **window)

    def scale(self, holder: Any, x: int) -> int:
        return self.node("channelwise", x, name=self._own(holder, holder.gamma))

    def norm(self, module: Any, x: int) -> int:
        if isinstance(module, Holder):
            conditions, condition = module["conditions"], self.variant.condition
            if condition not in conditions:
                raise ValueError(f"the condition is {condition!r}; the model has {conditions}")
            return self.norm(module["norm"][conditions.index(condition)], x)
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            return self._batch_norm(module, x)
        name = self._own(module, module.weight, module.bias)
        return self.node(
            "layer_norm", x, name=name, epsilon=module.eps, plain=module.weight is None
        )

    def _batch_norm(self, norm: Any, x: int) -> int:
        if not norm.track_running_stats:
            raise ValueError(f"{self._names[norm]} needs running statistics")
        momentum = norm.momentum
        if momentum is None:  # The mean of all batches so far.
            self.is_for_one_pass |= norm.training
            momentum = 1 / (int(norm.num_batches_tracked) + 1)
        running = norm.running_mean, norm.running_var
        values = running_values(norm) or (*with_defaults(running[0][None], None, None), *running)
        own = {"epsilon": norm.eps, "momentum": momentum, "frozen": not norm.training}
        if norm.training:
            self.trains = True
            self.counters.append(norm.num_batches_tracked)
            spans = hasattr(norm, "process_group") and is_distributed()
            if spans and dist.get_world_size(norm.process_group) > 1:
                self.groups[len(self.graph.nodes)] = norm.process_group
                own["synchronized"] = True
        return self.node("batch_norm", x, name=self._own(norm, *values), **own)

    def gelu(self, x: int) -> int:
        return self.node("activation", x, function=Activation.GELU)

    def drop(self, op: str, module: Any, x: int) -> int:
        if not (module.training and module.p):
            return x
        self.trains = True
        return self.node(op, x, probability=module.p)

    def pool(self, x: int, stride: int, reduction: int) -> int:
        return self.node("pool", x, stride=stride, reduction=reduction, **_cube(stride, False))

    def average(self, x: int, stride: int) -> int:
        """Over rows. Mean pooling would first average those that share a site."""
        ones = self.node("activation", x, a=0, b=1)
        return self.node("divide", *(self.pool(each, stride, Reduction.SUM) for each in (x, ones)))

    def unpool(self, x: int, stride: int, onto: int) -> int:
        back: dict[str, Any] = {"transposed": True, "by_cell": True, "onto": onto}
        return self.node(
            "pool", x, stride=stride, reduction=Reduction.SUM, **back, **_cube(stride, False)
        )

    def collective(self) -> Any:
        return functools.partial(_add_up, self.groups) if self.groups else None


def _add_up(groups: dict[int, Any], node: int, sums: Tensor) -> None:
    dist.all_reduce(sums, group=groups[node])
