"""What can be told of a line of the model before it runs."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import re
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from voxen._graph.watch import cell_name


@dataclass
class Line:
    names: set[str] = field(default_factory=set)  # Of attributes, and of closures' variables.
    words: set[str] = field(default_factory=set)  # In its strings. They may name attributes too.
    globals: set[str] = field(default_factory=set)
    written_globals: set[str] = field(default_factory=set)
    imports: list[tuple[str, Any, int]] = field(default_factory=list)  # Name, members and level.


@functools.lru_cache(maxsize=4096)
def lines_of(code: CodeType) -> dict[int | None, Line]:
    lines: dict[int | None, Line] = defaultdict(Line)
    starts, number = dict(dis.findlinestarts(code)), None
    instructions, numbers = [], []
    for instruction in dis.get_instructions(code):
        number = starts.get(instruction.offset, number)
        if instruction.opname != "EXTENDED_ARG":
            instructions.append(instruction)
            numbers.append(number)
    for index, instruction in enumerate(instructions):
        line, kind, value = lines[numbers[index]], instruction.opname, instruction.argval
        if kind in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            line.written_globals.add(value)
        elif kind in ("LOAD_GLOBAL", "LOAD_NAME"):
            line.globals.add(value)
        elif kind == "IMPORT_NAME":
            line.imports.append((value, *(instructions[index - back].argval for back in (1, 2))))
        elif kind == "MATCH_CLASS":
            line.names.add("getattr")
        elif kind.endswith("DEREF"):
            line.names.add(cell_name(value))
        elif instruction.opcode in dis.hasname:
            line.names.add(value)
        elif instruction.opcode in dis.hasconst:
            texts = [
                each for each in (value if type(value) is tuple else [value]) if type(each) is str
            ]
            line.names.update(texts)
            line.words.update(word for text in texts for word in re.findall(r"\w+", text))
    return dict(lines)


@functools.lru_cache(maxsize=256)
def _lines_within_try(source: str) -> frozenset[int]:
    try:
        tries = [node for node in ast.walk(ast.parse(source)) if getattr(node, "handlers", None)]
    except SyntaxError:
        return frozenset()
    bodies = [vars(node)["body"] for node in tries]
    return frozenset(n for body in bodies for n in range(body[0].lineno, body[-1].end_lineno + 1))


def lines_within_try(filename: str) -> frozenset[int]:
    """Those whose errors an `except` may catch, as far as the source is at hand."""
    return _lines_within_try("".join(linecache.getlines(filename)))
