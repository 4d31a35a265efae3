"""A trace's result: a list of calls, each on the results of earlier ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple


class Step:
    """One value of a run: `function(*args)`, or without a function a constant or an argument."""

    __slots__ = ("args", "function", "is_early", "is_needed", "is_plain", "piece", "value")

    def __init__(self, function: Callable[..., Any] | None, args: Sequence[Step] = ()) -> None:
        self.function, self.args = function, args
        self.value: Any = None  # Of a constant.
        self.is_needed = False  # Even if nothing reads it.
        # It follows from the arguments alone, so it can be had before anything has changed.
        self.is_early: bool = all(each.is_early for each in args)
        # It only brings arguments into form, which for a model file is the caller's task.
        self.is_plain: bool = all(each.is_plain for each in args)
        self.piece: Any = None  # The graph that it must wait for.

    @staticmethod
    def constant(value: Any) -> Step:
        step = Step(None)
        step.value = value
        return step


def ancestors(roots: Iterable[Step]) -> set[Step]:
    found: set[Step] = set()
    waiting = list(roots)
    while waiting:
        step = waiting.pop()
        if step not in found:
            found.add(step)
            waiting += step.args
    return found


class Guard(NamedTuple):
    """The trace holds only for calls in which an early step has this value."""

    step: Step
    value: Any


class _Miss(Exception):
    pass


def _check(expected: Any, value: Any) -> None:
    if type(value) is not type(expected) or value != expected:
        raise _Miss


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: list[int]
    result: int
    ended: list[int]  # The values that nothing reads after it, whose memory is to be given back.


def _execute(calls: Sequence[_Call], values: list[Any]) -> None:
    fetch = values.__getitem__
    for function, args, result, ended in calls:
        values[result] = function(*map(fetch, args))
        for slot in ended:
            values[slot] = None


class Script:
    """`steps` are in their order, and `arguments` are those that each run is given."""

    def __init__(
        self,
        arguments: Sequence[Step],
        steps: Sequence[Step],
        guards: Sequence[Guard],
        result: Step,
    ) -> None:
        early: dict[Step, None] = {}
        for guard in guards:  # One may protect the steps of the next.
            needed = ancestors([guard.step])
            early.update(dict.fromkeys(step for step in steps if step in needed))
            early[Step(functools.partial(_check, guard.value), [guard.step])] = None
        order = [*early, *(step for step in steps if step not in early)]

        slots = {step: slot for slot, step in enumerate(arguments)}
        last_readers: dict[Step, int] = {}
        for index, step in enumerate(order):
            for value in (*step.args, step):
                slots.setdefault(value, len(slots))
                last_readers[value] = index
        self._result = slots.setdefault(result, len(slots))
        self._constants = [step.value for step in slots][len(arguments) :]
        calls = []
        for step in order:
            assert step.function is not None
            calls.append(_Call(step.function, [slots[a] for a in step.args], slots[step], []))
        for step, index in last_readers.items():
            if step.function is not None and step is not result:
                calls[index].ended.append(slots[step])
        self._checks, self._rest = calls[: len(early)], calls[len(early) :]

    def start(self, arguments: list[Any]) -> list[Any] | None:
        """The values for finish(), or None, with nothing changed, if a guard fails."""
        values = arguments + self._constants
        try:
            _execute(self._checks, values)
        except _Miss:
            return None
        return values

    def finish(self, values: list[Any]) -> Any:
        _execute(self._rest, values)
        return values[self._result]
