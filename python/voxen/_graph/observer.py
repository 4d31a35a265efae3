"""Follows the Python code that a trace runs, on its thread alone, and tells a Watch of it."""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from voxen._graph.numbers import is_number
from voxen._graph.purity import draws, is_pure, is_trusted, reaches_outward
from voxen._graph.watch import Unguardable, Watch, cell_name

# These read attributes whose names are not in the code.
_ANY_NAME = frozenset(
    (
        *("getattr", "hasattr", "setattr", "vars", "__dict__", "__getattribute__", "attrgetter"),
        *("methodcaller", "asdict", "astuple", "replace", "copy", "deepcopy"),
    )
)
_STOOD_IN_FOR = frozenset(("Tensor", "Parameter", "Size", "int", "float"))
_APPLY = torch.autograd.Function.apply.__func__.__code__  # type: ignore[attr-defined]


class _Line(NamedTuple):
    names: set[str]  # Of attributes and of the variables of closures, and strings that may be such.
    globals: set[str]
    written_globals: set[str]


@functools.lru_cache(maxsize=4096)
def _lines_of(code: CodeType) -> dict[int | None, _Line]:
    lines: dict[int | None, _Line] = defaultdict(lambda: _Line(set(), set(), set()))
    starts, number = dict(dis.findlinestarts(code)), None
    for instruction in dis.get_instructions(code):
        number, value = starts.get(instruction.offset, number), instruction.argval
        if instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            lines[number].written_globals.add(value)
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            lines[number].globals.add(value)
        elif instruction.opname.endswith("DEREF"):
            lines[number].names.add(cell_name(value))
        elif instruction.opcode in dis.hasname or (
            instruction.opcode in dis.hasconst and type(value) is str
        ):
            lines[number].names.add(value)
    return dict(lines)


def _length(value: Any, /) -> Any:
    """len(), which leaves a traced tensor's open. It serves other threads as the real one does."""
    method = getattr(type(value), "__len__", None)
    if getattr(method, "__module__", "").startswith("voxen") and is_number(size := method(value)):  # type: ignore[misc]
        return size
    return len(value)


class Observer:
    def __init__(self, watch: Watch, refusal: Callable[[str], BaseException]) -> None:
        self._watch, self._refusal = watch, refusal
        self._seen: set[Any] = set()
        self._scopes: list[dict[str, Any]] = []  # Those that were lent `len`.
        self._is_active = False
        self._top: CodeType | None = None
        self.line = 0  # That the outermost function has come to.

    @contextlib.contextmanager
    def following(self, function: Any) -> Iterator[None]:
        self._top = getattr(function, "__code__", None)
        tracer, profiler = sys.gettrace(), sys.getprofile()
        self._start()
        try:
            yield
        finally:
            self._stop()
            sys.settrace(tracer)
            if profiler is not None:  # That of cProfile is no function.
                getattr(profiler, "enable", lambda: sys.setprofile(profiler))()
            for scope in self._scopes:
                del scope["len"]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_active = self._is_active
        if was_active:
            self._stop()
        try:
            yield
        finally:
            if was_active:
                self._start()

    def _start(self) -> None:
        self._is_active = True
        sys.settrace(self._on_call)
        sys.setprofile(self._on_builtin)

    def _stop(self) -> None:
        sys.setprofile(None)
        sys.settrace(None)
        self._is_active = False

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if not is_trusted(module):
            return self._on_line
        if code is _APPLY:
            raise self._refusal("it calls an autograd function of its own")
        if reaches_outward(module, code.co_name) and _is_models(frame.f_back):
            raise self._refusal(f"it calls {module}.{code.co_name}, which cannot be repeated")
        if code not in self._seen and not module.startswith("voxen._graph"):
            self._seen.add(code)
            self._watch.read_names((*code.co_names, *map(cell_name, code.co_freevars)), False)
        return None

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        code, scope = frame.f_code, frame.f_globals
        mark = code, frame.f_lineno, id(scope)
        if event == "line" and code is self._top:
            self.line = frame.f_lineno
        if event == "line" and mark not in self._seen:
            self._seen.add(mark)
            if line := _lines_of(code).get(frame.f_lineno):
                try:
                    self._read(line, scope)
                except Unguardable as error:
                    raise self._refusal(str(error)) from None
        return self._on_line

    def _read(self, line: _Line, scope: dict[str, Any]) -> None:
        if line.written_globals:
            raise self._refusal("it changes a global variable")
        if "type" in line.globals and not _STOOD_IN_FOR.isdisjoint(line.names | line.globals):
            raise self._refusal("it tests a type exactly, which a stand-in fails; use isinstance()")
        for name in line.globals:
            if scope.get(name) is not _length:
                self._watch.read_global(scope, name)
        self._watch.read_names(line.names, True)
        if not _ANY_NAME.isdisjoint(line.names | line.globals):
            self._watch.read_any_name()
        if "len" in line.globals and "len" not in scope:
            scope["len"] = _length
            self._scopes.append(scope)

    def _on_builtin(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and _is_models(frame) and not is_pure(function):
            if self._watch.once and not draws(function):
                return
            raise self._refusal(f"it calls {function.__qualname__}, which cannot be repeated")


def _is_models(frame: FrameType | None) -> bool:
    return frame is not None and not is_trusted(str(frame.f_globals.get("__name__")))
