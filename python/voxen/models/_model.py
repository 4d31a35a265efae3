"""The base of the models: a module whose forward pass is one graph."""

import contextlib
import functools
from array import array
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from voxen._core.maps import Manager, Map
from voxen._core.operator import draw_seed
from voxen._core.runtime import autocast_dtype_of, check_floating, eager, evaluating, is_transformed
from voxen._core.symbols import THREAD, TraceError
from voxen._graph.program import Program, Setting, drawing_nodes, map_at
from voxen.models import _points
from voxen.models._draft import Draft, Variant
from voxen.models._edits import Snapshot, check_layers


class _Key(NamedTuple):
    variant: Variant
    is_training: bool
    device: torch.device


class _Built(NamedTuple):
    snapshot: Snapshot
    draft: Draft
    program: Program
    drawing: list[int]  # The nodes that need seeds.


class Pass(NamedTuple):
    """A forward pass that has been made."""

    given: Mapping[str, Any]
    data: dict[str, Any]  # That, completed.
    outputs: tuple[Tensor, ...]
    map_of: Any  # From the index of an output.


def _map_of(manager: Manager, run: object, program: Program, index: int) -> Map:
    return map_at(manager, run, program.graph.outputs[index])


class Model(nn.Module):
    """Its submodules hold parameters and settings, and are never called."""

    counts_from_lowest_voxel = True  # As Pointcept's GridSample does. voxen.export() records it.

    def __init__(self) -> None:
        super().__init__()
        self._built: dict[_Key, _Built] = {}
        self.layers_as_built: dict[str, type] = {}  # Set by build().

    def write(self, draft: Draft) -> list[int]:
        """Appends the model's nodes, and returns its outputs."""
        raise NotImplementedError

    def finish(self, made: Pass) -> Any:
        """The result of forward()."""
        raise NotImplementedError

    def variant_for(self, data: Mapping[str, Any], variant: Variant) -> Variant:
        return variant

    def input(self, name: str, data: Mapping[str, Any], features: Tensor) -> Tensor:
        """The graph's input of that name."""
        return features

    def _key(self, data: Mapping[str, Any]) -> _Key:
        first = next(self.parameters())
        return _Key(self.variant_for(data, Variant(first.dtype)), self.training, first.device)

    def _build(self, key: _Key) -> _Built:
        built = self._built.get(key)
        if built is None or built.draft.is_for_one_pass or not built.snapshot.holds():
            check_layers(self, self.layers_as_built)
            draft = Draft(self, key.variant)
            draft.graph.outputs = self.write(draft)
            drawing = drawing_nodes(draft.graph) if draft.trains else []
            program = Program(draft.graph, draft.tensors, key.device)
            built = _Built(Snapshot(self), draft, program, drawing)
            kept = {
                other: each for other, each in self._built.items() if other.device == key.device
            }
            self._built = kept | {key: built}
        if built.snapshot.has_hooks():
            raise RuntimeError(
                "a layer inside the model has a hook, but the model is one graph and never calls "
                "its layers; put the hook on the model, or use Pointcept's own class on Voxen"
            )
        return built

    def program_for_file(self, example: Mapping[str, Any] | None) -> Program:
        with evaluating(self):
            program = self._build(self._key(example or {})).program
        program.bind()
        return program

    def _run(self, built: _Built, given: Mapping[str, Any], data: dict[str, Any]) -> Pass:
        _, draft, program, drawing = built
        features = data["feat"]
        check_floating(features)
        if features.device != program.device:
            raise ValueError(
                f"the input is on {features.device}, but the model is on {program.device}; move "
                "one of them with .to()"
            )
        features = features.to(autocast_dtype_of(features) or features.dtype)
        if (features.dtype is torch.float64) != (draft.variant.dtype is torch.float64):
            raise TypeError(f"feat is {features.dtype}, but the model is {draft.variant.dtype}")
        inputs = [self.input(name, data, features) for name in draft.inputs]
        first_seed = draw_seed(program.device) if drawing else 0
        seeds = array("q", [part for node in drawing for part in (node, first_seed ^ node << 32)])
        manager, sites = _points.insert(data)
        setting = Setting(draft.trains, seeds.tobytes(), b"", draft.collective(), is_transformed())
        program.bind()
        run, outputs = program([sites] * len(inputs), inputs, setting)
        if draft.counters:
            torch._foreach_add_(draft.counters, 1)
        return Pass(given, data, outputs, functools.partial(_map_of, manager, run, program))

    @eager
    def forward(self, data_dict: Mapping[str, Any]) -> Any:
        if recording := THREAD.recording:
            raise recording.refusal("a model of voxen.models is a graph of its own")
        data = _points.complete(data_dict)
        key = self._key(data)
        latest = self._built.get(key)
        if latest is not None and not latest.draft.trains and not torch.is_grad_enabled():
            # Such a pass changes nothing, so the model is compared with its graph while that runs.
            # If they differ, the pass below replaces it, and its error too.
            with contextlib.suppress(TraceError, TypeError, ValueError):
                made = self._run(latest, data_dict, data)
                if self._build(key) is latest:
                    return self.finish(made)
        return self.finish(self._run(self._build(key), data_dict, data))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_built": {}}
