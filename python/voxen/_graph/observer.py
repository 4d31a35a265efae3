"""Follows the Python code that a trace runs, on its thread alone, and tells a Watch of it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch

from voxen._graph.code import Line, lines_of, lines_within_try
from voxen._graph.numbers import Number, is_number
from voxen._graph.purity import draws, is_pure, is_setting, is_trusted, reaches_outward
from voxen._graph.tensors import Opaque, Shape, Traced
from voxen._graph.watch import Unguardable, Watch, cell_name

# These read attributes whose names are not in the code.
_ANY_NAME = frozenset(
    (
        *("getattr", "hasattr", "setattr", "vars", "__dict__", "__getattribute__", "attrgetter"),
        *("methodcaller", "asdict", "astuple", "replace", "copy", "deepcopy"),
    )
)
# None for a recent PyTorch, whose Function.apply is written in C.
_APPLY = getattr(torch.autograd.Function.apply, "__code__", None)
# Showing a warning and importing a module are none of the model's doing, and a refusal in the
# middle of an import would leave the module broken.
_CHORES = frozenset(("_showwarnmsg", "_find_and_load"))
_OWN_FUNCTION = "it calls an autograd function of its own"


def _is_builtin_apply(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    is_function = isinstance(owner, type) and issubclass(owner, torch.autograd.Function)
    return _APPLY is None and is_function and function.__name__ == "apply"


def _length(value: Any, /) -> Any:
    """len(), which leaves a traced tensor's open. It serves other threads as the real one does."""
    method = getattr(type(value), "__len__", None)
    if getattr(method, "__module__", "").startswith("voxen") and is_number(size := method(value)):  # type: ignore[misc]
        return size
    return len(value)


class _TypeCalls(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        is_stand_in = len(args) == 1 and issubclass(type(args[0]), (Traced, Number, Shape, Opaque))
        return args[0].__class__ if is_stand_in else type(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)


class _Type(type, metaclass=_TypeCalls):
    """type(), which gives for a stand-in the class of what it stands for."""


# The model's code finds these among its globals while it is traced.
_LENT = {"len": _length, "type": _Type}


class Observer:
    def __init__(self, watch: Watch, refusal: Callable[[str], BaseException]) -> None:
        self._watch, self._refusal = watch, refusal
        self._seen: set[Any] = set()
        self._loans: list[tuple[dict[str, Any], str]] = []
        self._within_try: dict[str, frozenset[int]] = {}
        self._is_active = False
        self._chore: FrameType | None = None  # While one runs, nothing is followed.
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
            for scope, name in self._loans:
                del scope[name]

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
        if self._chore is not None:
            return None
        if not is_trusted(module):
            return self._on_line
        if code.co_name in _CHORES:
            self._chore = frame
            return None
        if code is _APPLY:
            raise self._refusal(_OWN_FUNCTION)
        if reaches_outward(module, code.co_name) and _is_models(frame.f_back):
            raise self._refusal(f"it calls {module}.{code.co_name}, which cannot be repeated")
        if code not in self._seen and not module.startswith("voxen._graph"):
            self._seen.add(code)
            self._watch.read_names((*code.co_names, *map(cell_name, code.co_freevars)), False)
            if module.startswith("torch.nn.modules"):  # People replace the functions of F.
                self._watch.read_global(frame.f_globals, "F", False)
        return None

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        code, scope = frame.f_code, frame.f_globals
        if event != "line":
            return self._on_line
        if code is self._top:
            self.line = frame.f_lineno
        mark, line = (code, frame.f_lineno, id(scope)), lines_of(code).get(frame.f_lineno)
        if line and mark not in self._seen:
            self._seen.add(mark)
            try:
                self._read(line, scope)
            except Unguardable as error:
                raise self._refusal(str(error)) from None
        return self._on_line

    def refuse_within_try(self) -> None:
        """For a call that is being recorded, since its errors will come too late to be caught."""
        frame: FrameType | None = sys._getframe()
        with self.paused():
            while frame is not None and not self._watch.once:
                name = frame.f_code.co_filename
                if _is_models(frame) and frame.f_trace == self._on_line:
                    if name not in self._within_try:
                        self._within_try[name] = lines_within_try(name)
                    if frame.f_lineno in self._within_try[name]:
                        raise self._refusal("it catches the errors of calls on tensors")
                frame = frame.f_back

    def _read(self, line: Line, scope: dict[str, Any]) -> None:
        if line.written_globals:
            raise self._refusal("it changes a global variable")
        for name, members, level in line.imports:
            with contextlib.suppress(ImportError), torch._C.DisableTorchFunction():
                self._watch.read_module(__import__(name, scope, None, members, level))
        self._watch.read_names(line.words, False)
        for name in line.globals:
            if name in _LENT and name not in scope:
                scope[name] = _LENT[name]
                self._loans.append((scope, name))
            elif name not in _LENT or scope[name] is not _LENT[name]:
                self._watch.read_global(scope, name, True)
        self._watch.read_names(line.names, True)
        if not _ANY_NAME.isdisjoint(line.names | line.globals):
            self._watch.read_any_name()

    def _on_builtin(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "return" and frame is self._chore:
            self._chore = None
        if event != "c_call" or self._chore is not None:
            return
        if _is_builtin_apply(function):
            raise self._refusal(_OWN_FUNCTION)
        if is_setting(function) and not str(frame.f_globals.get("__name__")).startswith("voxen"):
            self._watch.settings[function] = None
        elif _is_models(frame) and not is_pure(function):
            if self._watch.once and not draws(function):
                return
            raise self._refusal(f"it calls {function.__qualname__}, which cannot be repeated")


def _is_models(frame: FrameType | None) -> bool:
    return frame is not None and not is_trusted(str(frame.f_globals.get("__name__")))
