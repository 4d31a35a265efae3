"""What a model gets in place of its arguments while it is traced."""

from __future__ import annotations

from typing import Any

from voxen._graph.arguments import Arguments, Form
from voxen._graph.numbers import PROBE_SIZES, make_number
from voxen._graph.recording import Recording
from voxen._graph.structures import Parts, adapter_for
from voxen._graph.traced_maps import TracedManager


class StandIns:
    def __init__(self, recording: Recording, arguments: Arguments) -> None:
        self._recording, self._things = recording, arguments.things
        self._made: dict[int, Any] = {}  # By the number of the thing that each stands for.
        self._managers: dict[int, TracedManager] = {}
        self.structures: list[tuple[Any, Parts]] = []  # Those that may change, as they were.
        self.args, self.kwargs = self._of(arguments.signature)
        self._things = []

    def _of(self, signature: Any) -> Any:
        if type(signature) is int:
            if signature not in self._made:
                raise self._recording.refusal("one of its arguments contains itself")
            return self._made[signature]
        form, number, *facts = signature
        if form is Form.CONSTANT:
            return facts[0]
        made = self._made[number] = self._make(form, number, facts)
        return made

    def _make(self, form: Form, number: int, facts: list[Any]) -> Any:
        recording = self._recording
        step, real = recording.arguments[number], self._things[number]
        if form is Form.NUMBER:
            return make_number(
                recording, step, (facts[0](PROBE_SIZES[0]), facts[0](PROBE_SIZES[1]))
            )
        if form is Form.TENSOR:
            return recording.tensor(
                step, [None, *real.shape[1:]][: real.ndim], real.dtype, real.device
            )
        if form is Form.MANAGER:
            made = self._managers[facts[0]] = recording.manager(step, real.dims, real.device)
            made.may_hold_more = True
            return made
        if form is Form.MAP or form is Form.FIELD:
            if facts[0] not in self._managers:
                raise recording.refusal("it is given a key before a tensor of that key's manager")
            manager = self._managers[facts[0]]
            if form is Form.FIELD:
                return manager.given_field(step, facts[1])
            name = manager.unknown_id(facts[2]) if type(facts[2]) is int else facts[2]
            return manager.given_map(step, (facts[1], name))
        if form is Form.ARRAY:
            constant = real.copy()
            constant.flags.writeable = False
            return recording.alias(constant, step)
        if form is Form.OPAQUE:
            what = "how duplicates were merged" if facts[0].__module__.startswith("voxen") else ""
            what = what or f"an argument of type {facts[0].__name__}"
            return recording.opaque(step, what, callable(real))
        return recording.alias(self._structure(*facts), step)

    def _structure(self, kind: Any, names: Any, *signatures: Any) -> Any:
        adapter = adapter_for(kind)
        assert adapter is not None
        made = adapter.build(kind, dict(zip(names, map(self._of, signatures), strict=True)))
        features, rows = adapter.rows(made) or (None, None)
        if rows is not None:
            rows.carry(features)
        if not issubclass(kind, tuple):
            self.structures.append((made, dict(adapter.take_apart(made))))
        return made

    def changed(self) -> list[tuple[Any, Parts, Parts]]:
        """The structures that the model wrote into, with their parts before and now."""
        found = []
        for made, before in self.structures:
            now = adapter_for(type(made)).take_apart(made)
            if list(now) != list(before) or any(now[name] is not before[name] for name in now):
                found.append((made, before, now))
        return found
