"""Sees each call into PyTorch during a trace, and records it as nodes or as that call itself.

None is run for real: its result would be frozen into the trace.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from voxen._graph.layers import LayerRecording
from voxen._graph.numbers import PROBE_SIZES, is_number, make_number
from voxen._graph.probes import Probed, leaves_of, map_leaves
from voxen._graph.script import Step
from voxen._graph.tensors import Traced, is_traced
from voxen._graph.torch_nodes import COLUMN_HANDLERS, HANDLERS, NoNode, is_features

_WITHOUT_TENSORS = {"_set_grad_enabled", "device", "promote_types"}

# What may be asked of a real tensor. The trace ends if one of them changes.
_FACTS = {
    *("device", "dim", "dtype", "is_cuda", "is_floating_point", "is_contiguous", "is_inference"),
    *("ndim", "numel", "shape", "size", "__len__", "layout", "is_sparse", "is_nested"),
}
_FIXED_FACTS = {"layout": torch.strided, "is_sparse": False, "is_nested": False, "is_meta": False}
_PROPERTIES = {"T", "mT", "H", "mH", "data", "real", "requires_grad", "is_leaf", "is_cpu"}
_SCALARS = {"__bool__": bool, "__int__": int, "__float__": float, "__index__": int}
_CONVERSIONS = {"contiguous", "double", "float", "half", "bfloat16", "int", "long", "to"}
_RESHAPING_IN_PLACE = {
    *("resize_", "resize_as_", "set_", "squeeze_", "unsqueeze_", "t_", "transpose_"),
    *("swapaxes_", "swapdims_", "as_strided_"),
}
_REFUSED = {
    *("__set__", "__delete__", "backward", "data_ptr", "numpy", "__array__", "register_hook"),
    *("__reduce_ex__", "__deepcopy__", "untyped_storage", "storage", "__dlpack__"),
    *_RESHAPING_IN_PLACE,
}
_IN_PLACE_OPERATORS = {
    f"__i{name}__"
    for name in [
        "add",
        "sub",
        "mul",
        "div",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    ]
}
_LONGEST_PINNED_AXIS = 64


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", repr(function))
    return function.__self__.__name__ if name == "__get__" else name


def _works_in_place(name: str) -> bool:
    return name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))


def _operation(name: str) -> str:
    """That behind a name such as __iadd__ or relu_."""
    return name.strip("_")[name in _IN_PLACE_OPERATORS :]


def _changes_no_value(name: str, args: Any, kwargs: Any, result: Any) -> bool:
    """Whether a model file can take the operand for the result. A file never writes to indices."""
    if not (args and is_traced(args[0]) and is_traced(result) and result.facts == args[0].facts):
        return False
    copies = name == "clone" or kwargs.get("copy") or any(each is True for each in args)
    return name in (*_CONVERSIONS, "clone") and not (copies and result.is_floating_point())


def _with_keywords(function: Any, names: tuple[str, ...], *values: Any) -> Any:
    split = len(values) - len(names)
    return function(*values[:split], **dict(zip(names, values[split:], strict=True)))


class Interceptor(TorchFunctionMode):
    def __init__(self, recording: LayerRecording) -> None:
        super().__init__()
        self._recording = recording
        self.counts: Counter[Tensor] = Counter()  # Of batches, by which each run raises a norm's.

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        r, name, kwargs = self._recording, _name_of(func), kwargs or {}
        first: Any = args[0] if args else None
        is_real = isinstance(first, Tensor) and not is_traced(first)
        if name in _WITHOUT_TENSORS and not isinstance(first, Tensor):
            return func(*args, **kwargs)
        if is_real and name in _FACTS:
            r.externals[id(first)] = first
            return func(*args, **kwargs)
        if is_real and name == "add_" and self._counts_batches(first, args[1:]):
            self.counts[first] += 1
            return first
        is_property = getattr(func, "__name__", "") == "__get__"
        if is_property and name in _FIXED_FACTS:
            return _FIXED_FACTS[name]
        has_out = kwargs.get("out") is not None  # F.normalize() always passes it.
        if name in _REFUSED or has_out or (is_property and name not in _PROPERTIES):
            raise r.refusal(f"it uses {name} in a way that cannot be repeated")
        if name in ("item", "tolist") or name in _SCALARS:
            return self._read(first, name)
        note = f"the engine's graph has no node for {name}"
        try:
            return self._as_nodes(name, args, dict(kwargs))
        except NoNode as reason:
            note += f" with {reason}" if reason.args else ""
        column = self._as_column(name, args, kwargs)
        result = self._as_call(func, name, args, kwargs, note)
        if column is not None:
            result.column = column
        return result

    def _counts_batches(self, tensor: Tensor, others: tuple[Any, ...]) -> bool:
        r = self._recording
        is_counter = r.names.get(id(tensor), "").endswith("num_batches_tracked")
        return is_counter and list(map(type, others)) == [int] and others == (1,)

    def _as_nodes(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        r = self._recording
        first: Any = next(iter(leaves_of(args)), None)
        handler = HANDLERS.get(_operation(name))
        in_place = kwargs.pop("inplace", False) or _works_in_place(name)
        if handler is None:
            raise NoNode
        if in_place and kwargs.get("training") and name == "dropout":  # It draws in another way.
            raise NoNode("inplace=True")
        if not is_features(first):
            raise NoNode("rows that are no sparse tensor's")
        if in_place and not (r.is_open(first) and (first.step is None or r.exports)):
            raise NoNode("a tensor from outside it, which is to change in place")
        try:
            with self:  # PyTorch has taken the mode off for the time of this call.
                result = handler(r, *args, **kwargs)
        except (TypeError, ValueError):
            raise NoNode("these arguments") from None
        if not in_place or result is first:
            return result
        if result.dtype is not first.dtype:
            result = HANDLERS["to"](r, result, first.dtype)
        if first.step is not None:  # The graph was closed meanwhile, and the tensor is real by now.
            return self._as_call(Tensor.copy_, "copy_", (first, result), {}, "it changes a tensor")
        first.piece, first.node = result.piece, result.node
        return first

    def _as_column(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        handler = None if _works_in_place(name) else COLUMN_HANDLERS.get(_operation(name))
        try:
            return handler and handler(self._recording, *args, **kwargs)
        except (NoNode, TypeError):
            return None

    def _record(self, func: Any, args: Any, kwargs: Any, note: str, **options: bool) -> Step:
        r = self._recording
        if any(each in self.counts for each in leaves_of((args, kwargs)) if type(each) is Tensor):
            raise r.refusal("it reads a norm's count of batches")
        r.observer.refuse_within_try()
        function = functools.partial(_with_keywords, func, tuple(kwargs)) if kwargs else func
        step = r.call(function, *args, *kwargs.values(), **options)
        r.notes[step] = r.blame(note)
        return step

    def _record_change(self, func: Any, args: Any, kwargs: Any, note: str) -> Step:
        """Nothing may move across it, since any tensor may be a view of the one that it writes."""
        r = self._recording
        r.close_piece()
        step = self._record(func, args, kwargs, note, needed=True)
        r.has_changed = True
        return step

    def _as_call(self, func: Any, name: str, args: Any, kwargs: Any, note: str) -> Any:
        r = self._recording
        if _works_in_place(name) or name == "__setitem__" or kwargs.get("inplace"):
            self._record_change(func, args, kwargs, note)
            with r.aside():
                for target in leaves_of(args[0]):
                    r.prober.note_write(target)
            return None if name == "__setitem__" or not isinstance(args[0], Tensor) else args[0]
        args, kwargs, probed = self._probe(func, args, kwargs)
        if probed.writes or name in ("batch_norm", "instance_norm"):
            step = self._record_change(func, args, kwargs, note)
        else:
            is_check = probed.results[0] is None
            if is_check and not name.startswith("_assert"):
                raise r.refusal(f"it uses {name} in a way that cannot be repeated")
            options = {"needed": probed.draws or is_check, "plain": name in _CONVERSIONS}
            step = self._record(func, args, kwargs, note, **options)
        result = self._result(step, name, *probed.results)
        if r.exports and _changes_no_value(name, args, kwargs, result):
            return args[0]
        operands = leaves_of((args, kwargs))
        if name == "squeeze" or any(is_traced(each) and each.may_lose_axes for each in operands):
            for each in filter(is_traced, leaves_of(result)):
                each.may_lose_axes = True
        return result

    def _probe(self, func: Any, args: Any, kwargs: Any) -> tuple[Any, Any, Probed]:
        """If made-up sizes do not suit the call, those that the arguments give are settled."""
        r = self._recording
        with contextlib.suppress(Exception):
            with r.aside():
                probed = r.prober.run(func, args, kwargs)
            if len({len(leaves_of(each)) for each in probed.results}) == 1:
                return args, kwargs, probed
        args, kwargs = map_leaves(self._pinned, (args, kwargs))
        with r.aside():
            return args, kwargs, r.prober.run(func, args, kwargs)

    def _pinned(self, value: Any) -> Any:
        r = self._recording
        if not (is_number(value) or is_traced(value)) or not (value.step and value.step.is_early):
            return value
        if is_number(value):
            return (
                value.value()
                if value.step.is_plain or abs(r.evaluate(value.step)) <= _LONGEST_PINNED_AXIS
                else value
            )
        with r.aside():
            real = r.evaluate(value.step).shape
        axes = zip(value.shape, real, *value.shapes, strict=True)
        shape = [int(s) if a != b and n <= _LONGEST_PINNED_AXIS else s for s, n, a, b in axes]
        return r.tensor(value.step, shape, value.dtype, value.device)

    def _length(self, step: Step, first: int, second: int) -> int:
        """Of a list that a step gives."""
        r = self._recording
        size = r.call(len, step, plain=True, timeless=True)
        return int(make_number(r, size, (first, second), first == second))

    def _result(self, step: Step, name: str, first: Any, second: Any) -> Any:
        """Stand-ins for what a step gives, by what it gave in the two probes."""
        r, kind = self._recording, type(first)
        if isinstance(first, Tensor):
            with r.aside():
                if first.layout is not torch.strided:
                    raise r.refusal("it makes one of PyTorch's sparse tensors")
                shapes: Any = tuple(first.shape), tuple(second.shape)
                made = Traced.make(r, shapes, first.dtype, first.device)
            made.step, made.fakes = step, (first, second)
            return made
        if kind in (bool, int, float):
            return make_number(r, step, (first, second))
        if first is None or kind in (str, torch.dtype):
            return first
        if not issubclass(kind, (list, tuple)):
            raise r.refusal(f"{name} gives it an object of type {kind.__name__}")
        is_named = kind not in (list, tuple)
        count = len(first) if is_named else self._length(step, len(first), len(second))
        if count != len(first) or count != len(second):
            raise r.refusal(f"the number of results of {name} depends on the data")
        pairs = enumerate(zip(first, second, strict=True))
        return kind([self._result(r.item(step, index), name, *pair) for index, pair in pairs])

    def _read(self, tensor: Any, name: str) -> Any:
        """For item(), tolist() and the conversions to Python's numbers."""
        r, dtype = self._recording, tensor.dtype
        kind = bool if dtype is torch.bool else float if dtype.is_floating_point else int
        method = Tensor.tolist if name == "tolist" else Tensor.item
        step = self._record(method, (tensor,), {}, "it reads a tensor's values")
        shapes = tensor.shapes if is_traced(tensor) else (tensor.shape, tensor.shape)

        def numbers(step: Step, axes: list[tuple[int, int]]) -> Any:
            if not axes:
                return make_number(r, step, (kind(PROBE_SIZES[0]), kind(PROBE_SIZES[1])))
            count = self._length(step, *axes[0])
            if count > _LONGEST_PINNED_AXIS:
                raise r.refusal("it turns a long tensor into a list")
            return [numbers(r.item(step, index), axes[1:]) for index in range(count)]

        found = numbers(step, list(zip(*shapes, strict=True)) if name == "tolist" else [])
        return _SCALARS[name](found) if name in _SCALARS else found
