"""PyTorch's own functions during a trace. Each becomes nodes, or ends the trace."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from voxen._core.symbols import Column, Symbol
from voxen._graph.graph import Activation
from voxen._graph.places import FieldPlace
from voxen._graph.recording import Recording

Handler = Callable[..., Any]

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

# What may be asked of a parameter: it cannot change without the model being traced again.
_FACTS = {
    "device",
    "dim",
    "dtype",
    "is_cuda",
    "is_floating_point",
    "ndim",
    "numel",
    "shape",
    "size",
}

_WITHOUT_TENSORS = {"_set_grad_enabled", "device", "promote_types"}

_handlers: dict[str, Handler] = {}


def _handles(*names: str) -> Callable[[Handler], Handler]:
    """Registers a function that takes the recording, and then what PyTorch's takes."""

    def register(handler: Handler) -> Handler:
        _handlers.update(dict.fromkeys(names, handler))
        return handler

    return register


def _number(r: Recording, value: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value):
        r.value_of(value)
        raise r.refusal("it needs a finite constant")
    return float(value)


def _affine(r: Recording, x: Any, scale: float, shift: float) -> Symbol:
    return r.activate(x, Activation.LINEAR, scale, shift)


# Arithmetic


@_handles("add", "radd")
def _add(r: Recording, x: Any, other: Any, *, alpha: float = 1) -> Symbol:
    if type(other) is not Symbol:
        shift = _number(r, other) * alpha
        return _affine(r, x, 1, shift) if shift else _clone(r, x)
    return r.join("add", [x, other if alpha == 1 else _affine(r, other, alpha, 0)])


@_handles("sub", "subtract")
def _subtract(r: Recording, x: Any, other: Any, *, alpha: float = 1) -> Symbol:
    return _add(r, x, other, alpha=-alpha)


@_handles("rsub")
def _subtract_from(r: Recording, x: Any, other: Any) -> Symbol:
    return _affine(r, x, -1, _number(r, other))


@_handles("neg", "negative")
def _negate(r: Recording, x: Any) -> Symbol:
    return _affine(r, x, -1, 0)


@_handles("mul", "rmul", "multiply")
def _multiply(r: Recording, x: Any, other: Any) -> Symbol:
    if type(other) is Symbol:
        return r.join("multiply", [x, other])
    return _affine(r, x, _number(r, other), 0)


@_handles("div", "divide", "truediv", "true_divide")
def _divide(r: Recording, x: Any, other: Any) -> Symbol:
    if type(other) is Symbol:
        return r.join("divide", [x, other])
    return _affine(r, x, 1 / _number(r, other), 0)


@_handles("pow", "square")
def _square(r: Recording, x: Any, exponent: Any = 2) -> Symbol:
    if _number(r, exponent) != 2:
        raise r.refusal("it takes a power other than the square")
    return r.join("multiply", [x, x])


@_handles("cat", "concat", "concatenate")
def _concatenate(r: Recording, tensors: Any, dim: int = 0) -> Symbol:
    if dim not in (1, -1):
        raise r.refusal("it joins rows, not channels")
    return r.join("concat", list(tensors))


# Activations


@_handles("relu")
def _relu(r: Recording, input: Any) -> Symbol:
    return r.emit("relu", [input])


@_handles("sigmoid")
def _sigmoid(r: Recording, input: Any) -> Symbol:
    return r.activate(input, Activation.SIGMOID)


@_handles("tanh")
def _tanh(r: Recording, input: Any) -> Symbol:
    return r.activate(input, Activation.TANH)


@_handles("silu")
def _silu(r: Recording, input: Any) -> Symbol:
    return r.activate(input, Activation.SILU)


@_handles("leaky_relu")
def _leaky_relu(r: Recording, input: Any, negative_slope: float = 0.01) -> Symbol:
    return r.activate(input, Activation.LEAKY_RELU, _number(r, negative_slope))


@_handles("elu")
def _elu(r: Recording, input: Any, alpha: float = 1) -> Symbol:
    return r.activate(input, Activation.ELU, _number(r, alpha))


@_handles("selu")
def _selu(r: Recording, input: Any) -> Symbol:
    return _affine(r, _elu(r, input, _SELU_ALPHA), _SELU_SCALE, 0)


@_handles("gelu")
def _gelu(r: Recording, input: Any, approximate: str = "none") -> Symbol:
    if approximate != "none":
        raise r.refusal("it approximates GELU")
    return r.activate(input, Activation.GELU)


@_handles("softplus")
def _softplus(r: Recording, input: Any, beta: float = 1, threshold: float = 20) -> Symbol:
    return r.activate(input, Activation.SOFTPLUS, _number(r, beta), _number(r, threshold))


@_handles("hardtanh")
def _hardtanh(r: Recording, input: Any, min_val: float = -1, max_val: float = 1) -> Symbol:
    return r.activate(input, Activation.CLAMP, _number(r, min_val), _number(r, max_val))


@_handles("relu6")
def _relu6(r: Recording, input: Any) -> Symbol:
    return _hardtanh(r, input, 0, 6)


@_handles("hardsigmoid")
def _hardsigmoid(r: Recording, input: Any) -> Symbol:
    return _hardtanh(r, _affine(r, input, 1 / 6, 1 / 2), 0, 1)


@_handles("hardswish")
def _hardswish(r: Recording, input: Any) -> Symbol:
    return r.join("multiply", [input, _hardsigmoid(r, input)])


# Masks


def _column(r: Recording, x: Any) -> Column:
    if type(x) is Column:
        return x
    r.value_of(x)
    if x.channels != 1:
        raise r.refusal(f"it reshapes or compares features of {x.channels} channels")
    return Column.of(x, x.dtype, is_flat=False)


def _truths(r: Recording, *operands: Any) -> list[Symbol]:
    if any(type(each) is not Column or each.dtype is not torch.bool for each in operands):
        raise r.refusal("it applies logic to something other than comparisons of features")
    if len({each.is_flat for each in operands}) > 1:
        raise r.refusal("it broadcasts between masks")
    return [each.base for each in operands]


def _comparison(sign: int, or_equal: bool) -> Handler:
    def compare(r: Recording, x: Any, other: Any) -> Column:
        column = _column(r, x)
        if not column.dtype.is_floating_point:
            raise r.refusal("it compares truth values")
        bound = torch.tensor(_number(r, other), dtype=column.dtype).item()  # As PyTorch rounds it.
        values = column.base if sign > 0 else _negate(r, column.base)
        truths = r.activate(values, Activation.STEP, sign * bound, or_equal)
        return Column.of(truths, torch.bool, column.is_flat)

    return compare


_handlers.update(
    gt=_comparison(1, False),
    ge=_comparison(1, True),
    lt=_comparison(-1, False),
    le=_comparison(-1, True),
)


@_handles("and", "logical_and")
def _both(r: Recording, x: Any, other: Any) -> Column:
    return Column.of(r.join("multiply", _truths(r, x, other)), torch.bool, x.is_flat)


@_handles("or", "logical_or")
def _either(r: Recording, x: Any, other: Any) -> Column:
    total = r.join("add", _truths(r, x, other))
    return Column.of(r.activate(total, Activation.STEP), torch.bool, x.is_flat)


@_handles("invert", "logical_not")
def _not(r: Recording, x: Any) -> Column:
    return Column.of(_affine(r, _truths(r, x)[0], -1, 1), torch.bool, x.is_flat)


@_handles("flatten")
def _flatten(r: Recording, x: Any) -> Column:
    return Column.of(_column(r, x).base, x.dtype, is_flat=True)


@_handles("squeeze")
def _squeeze(r: Recording, x: Any, dim: int = -1) -> Column:
    if dim not in (1, -1):
        raise r.refusal("it squeezes the rows")
    return _flatten(r, x)


@_handles("view", "reshape")
def _reshape(r: Recording, x: Any, *shape: Any) -> Column:
    if shape not in ((-1,), ((-1,),)):
        raise r.refusal("it reshapes features")
    return _flatten(r, x)


@_handles("getitem")
def _first_channel(r: Recording, x: Any, index: Any) -> Column:
    is_plain = type(index) is tuple and list(map(type, index)) == [slice, int]
    if not is_plain or index != (slice(None), 0) or _column(r, x).is_flat:
        raise r.refusal("it indexes a tensor")
    return _flatten(r, x)


# Layers


@_handles("linear")
def _linear(r: Recording, input: Any, weight: Any, bias: Any = None) -> Symbol:
    return r.linear(input, weight, bias)


@_handles("batch_norm")
def _batch_norm(
    r: Recording,
    input: Any,
    running_mean: Any,
    running_var: Any,
    *,
    weight: Any,
    bias: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Symbol:
    return r.normalize(input, (weight, bias, running_mean, running_var), training, momentum, eps)


@_handles("dropout", "alpha_dropout")
def _dropout(r: Recording, input: Any, *, p: float, training: bool) -> Any:
    if training and p > 0:
        raise r.refusal("it draws random numbers")
    return input


# Calls that change nothing


@_handles("clone")
def _clone(r: Recording, x: Any) -> Symbol:
    if type(x) is Symbol and x.value is None and type(x.place) is FieldPlace:
        return x.place.points
    return r.symbol(r.value_of(x), x.place, *x.facts)


@_handles("contiguous")
def _same(r: Recording, x: Any) -> Any:
    if type(x) is not Symbol:
        r.value_of(x)
    return x


@_handles("to")
def _move(r: Recording, x: Any, *targets: Any, non_blocking: bool = False, **named: Any) -> Any:
    for target in (*targets, *named.values()):
        if isinstance(target, torch.dtype):
            x = _conversion(target)(r, x)
        elif torch.empty(0, device=target).device != _same(r, x).device:
            raise r.refusal("it moves a tensor to another device")
    return x


@_handles("detach")
def _detach(r: Recording, x: Any) -> Any:
    if torch.is_grad_enabled():
        raise r.refusal("it stops a gradient")
    return _same(r, x)


def _axes(r: Recording, x: Any) -> int:
    _same(r, x)
    return 2


def _conversion(dtype: torch.dtype) -> Handler:
    def convert(r: Recording, x: Any) -> Any:
        if _same(r, x).dtype is dtype:
            return x
        if x.place is not None:
            raise r.refusal(f"it converts features to {dtype}")
        converted = r.symbol(None, None, x.channels, dtype, x.device)
        converted.argument = *x.argument, dtype
        return converted

    return convert


_handlers.update(
    {name: _conversion(getattr(torch, name)) for name in ("double", "float", "half", "int")},
    dim=_axes,
    ndim=_axes,
    is_floating_point=lambda r, x: x.dtype.is_floating_point,
)


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", repr(function))
    return function.__self__.__name__ if name == "__get__" else name


def _parse(name: str) -> tuple[str, bool]:
    """The operation behind a name such as __iadd__ or relu_, and whether it works in place."""
    bare = name.strip("_")
    if name.startswith("__i") and bare[1:] in _handlers:
        return bare[1:], True
    return bare, name.endswith("_") and not name.endswith("__")


def active_recording() -> Recording | None:
    """That of the trace which this thread is running."""
    modes = _get_current_function_mode_stack() if torch._C._len_torch_function_stack() else ()
    return next((mode.recording for mode in modes if isinstance(mode, Interceptor)), None)


class Interceptor(TorchFunctionMode):
    """Refuses what it does not know, on real tensors too: its result would be frozen."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        r, name, options = self.recording, _name_of(func), dict(kwargs or {})
        first: Any = args[0] if args else None
        if name in _WITHOUT_TENSORS and not isinstance(first, torch.Tensor):
            return func(*args, **options)
        if name in _FACTS and r.owns(first):
            return func(*args, **options)
        if name == "add_" and r.owns(first) and first.dtype is torch.int64 and args[1:] == (1,):
            r.counters.append(first)
            return first
        operation, in_place = _parse(name)
        in_place |= bool(options.pop("inplace", False))
        if operation not in _handlers:
            raise r.refusal(f"the engine's graph has no operator for {name}")
        try:
            result = _handlers[operation](r, *args, **options)
        except TypeError:
            raise r.refusal(f"the engine's graph lacks this form of {name}") from None
        return r.overwrite(first, result) if in_place and result is not first else result
