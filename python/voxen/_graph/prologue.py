"""Cutting a forward() in two, so that a trace can begin where the sparse tensor has been built.

What comes before often computes offsets and shapes in plain Python, from values that differ in each
call. That part then runs as it is. Both parts are compiled from the function's own source.
"""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

_UNBOUND = object()
_SCOPED = (ast.Global, ast.Nonlocal, ast.Yield, ast.YieldFrom, ast.Await)
_CAPTURING = (ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Variables(NamedTuple):
    """What a first part returns if it comes to its end: the keywords for the second."""

    values: dict[str, Any]


def _pass_on(names: frozenset[str], scope: dict[str, Any]) -> Variables:
    return Variables({name: value for name, value in scope.items() if name in names})


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _definition(function: Any) -> ast.FunctionDef | None:
    """None unless the source is at hand, and is what the function was compiled from."""
    if type(function) is not types.FunctionType or hasattr(function, "__wrapped__"):
        return None
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
        if code not in _codes(compile(tree, code.co_filename, "exec", dont_inherit=True)):
            return None
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.lineno == code.co_firstlineno:
            is_mangled = any("__" in name.strip("_") for name in code.co_names + code.co_varnames)
            is_scoped = any(isinstance(each, _SCOPED) for each in ast.walk(node))
            return None if is_mangled or is_scoped or not code.co_argcount else node
    return None


def _may_capture(statement: ast.stmt) -> bool:
    """Whether it makes something that reads a variable later, when that may have a new value."""
    return any(
        isinstance(node, _CAPTURING)
        or (isinstance(node, ast.Assign) and isinstance(node.value, ast.GeneratorExp))
        for node in ast.walk(statement)
    )


class Body:
    """A forward() from one of its statements on. `function` takes the module first."""

    def __init__(self, forward: Any) -> None:
        self.forward = self.function = forward
        self._first = 0
        self._definition: ast.FunctionDef | None = None

    def cut(self, line: int, before: int = 0) -> tuple[Callable[..., Any], Body] | None:
        """The function of the statements up to the one at `line`, and the rest, if that can be.

        The rest must begin no later than the statement at the line `before`.
        """
        definition = self._definition or _definition(self.forward)
        if definition is None:
            return None
        statements = definition.body
        index = sum(statement.lineno <= line for statement in statements)
        own = statements[self._first : index]
        if not own or index == len(statements) or any(map(_may_capture, own)):
            return None
        if 0 < before < statements[index].lineno:
            return None
        rest = Body(self.forward)
        rest._first, rest._definition, self._definition = index, definition, definition
        rest.function = rest._compile(statements[index:], frozenset())
        ending = ast.parse("return _voxen_pass_on(locals())").body
        return self._compile([*own, *ending], rest._variables()), rest

    def _variables(self) -> frozenset[str]:
        """Those that the statements may take over from earlier ones."""
        assert self._definition is not None
        code = self.forward.__code__
        nodes = (node for each in self._definition.body[self._first :] for node in ast.walk(each))
        named = {node.id for node in nodes if isinstance(node, ast.Name)}
        return frozenset(named & {*code.co_varnames[1:], *code.co_cellvars} - {code.co_varnames[0]})

    def _header(self) -> tuple[str, list[ast.stmt]]:
        """The parameters, and the statements that unbind those which were not given."""
        forward = self.forward
        if self._first == 0:
            parameters = inspect.signature(forward).parameters.values()
            bare = [each.replace(default=each.empty, annotation=each.empty) for each in parameters]
            return str(inspect.Signature(bare)), []
        names = sorted(self._variables())
        checks = "".join(f"if {name} is _voxen_unbound: del {name}\n" for name in names)
        parameters_text = ", ".join([forward.__code__.co_varnames[0], *["*"] * bool(names), *names])
        return f"({parameters_text})", ast.parse(checks).body

    def _compile(self, statements: Sequence[ast.stmt], passed_on: frozenset[str]) -> Any:
        forward, code = self.forward, self.forward.__code__
        cells = dict(zip(code.co_freevars, forward.__closure__ or (), strict=True))
        cells["_voxen_unbound"] = types.CellType(_UNBOUND)
        cells["_voxen_pass_on"] = types.CellType(functools.partial(_pass_on, passed_on))
        parameters, checks = self._header()
        tree: Any = ast.parse(f"def _outer({', '.join(cells)}):\n def _part{parameters}: pass")
        tree.body[0].body[0].body = [*checks, *statements]
        part = next(
            each
            for each in _codes(compile(tree, code.co_filename, "exec"))
            if each.co_name == "_part"
        )
        closure = tuple(cells[name] for name in part.co_freevars)
        function = types.FunctionType(
            part.replace(co_name=code.co_name), forward.__globals__, None, None, closure
        )
        if self._first == 0:
            function.__defaults__, function.__kwdefaults__ = (
                forward.__defaults__,
                forward.__kwdefaults__,
            )
        else:
            function.__kwdefaults__ = dict.fromkeys(self._variables(), _UNBOUND)
        return function
