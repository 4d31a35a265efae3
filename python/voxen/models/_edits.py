"""Noticing what was done to a model, whose layers are read and never called."""

import operator
from collections.abc import Mapping
from typing import Any

from torch import nn

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_SETTINGS = "training", "p", "eps", "momentum", "process_group", "patch_size", "scale"


class Snapshot:
    """Tells whether a model still has the same members and settings, in tens of microseconds."""

    def __init__(self, model: nn.Module) -> None:
        modules = list(model.modules())
        places: list[tuple[Any, str]] = [
            (table, name)
            for module in modules
            for table in (module._modules, module._parameters, module._buffers)
            for name in table
        ]
        places += [
            (vars(each), name) for each in modules for name in _SETTINGS if name in vars(each)
        ]
        places += [(vars(each), "forward") for each in modules[1:]]
        self._children = [each._modules for each in modules]
        self._child_count = sum(map(len, self._children))
        self._tables, self._names = [table for table, _ in places], [name for _, name in places]
        self._members = [table.get(name) for table, name in places]
        self._hooks = [getattr(module, name) for module in modules[1:] for name in _HOOKS]

    def holds(self) -> bool:
        members = map(dict.get, self._tables, self._names)
        return all(map(operator.is_, members, self._members)) and self._child_count == sum(
            map(len, self._children)
        )

    def has_hooks(self) -> bool:
        return any(self._hooks)


def layers_of(model: nn.Module) -> dict[str, type]:
    """The class of each. Batch norms count as one class, since the graph has both."""
    return {
        name: nn.BatchNorm1d if type(layer) is nn.SyncBatchNorm else type(layer)
        for name, layer in model.named_modules(remove_duplicate=False)
        if name
    }


def _fault(model: nn.Module, name: str, kind: type | None, built: Mapping[str, type]) -> str | None:
    if name not in built:
        is_inside = name.partition(".")[0] in built
        return f"{name} was added" if is_inside else None
    if kind is None:
        return f"{name} was removed"
    if kind is not built[name]:
        return f"{name} is a {kind.__name__} in place of a {built[name].__name__}"
    return f"{name} has another forward()" if "forward" in vars(model.get_submodule(name)) else None


def check_layers(model: nn.Module, built: Mapping[str, type]) -> None:
    """Modules that were added beside the network pass, as Pointcept would not call them either."""
    now = layers_of(model)
    for name in {**now, **built}:
        if fault := _fault(model, name, now.get(name), built):
            raise TypeError(
                f"{fault}, but the model is one graph and never calls its layers; use Pointcept's "
                "own class on Voxen"
            )
