"""PyTorch's functions that a graph has nodes for.

Each handler takes the recording, and then what PyTorch's function takes. Its first operand is on a
map. If it raises NoNode, the call runs in PyTorch instead.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from voxen import ops
from voxen._core import functions, norms
from voxen._core.activations import Activation, activate
from voxen._core.runtime import widened
from voxen._graph.layers import LayerRecording
from voxen._graph.numbers import is_number
from voxen._graph.program import FLOAT_DTYPES
from voxen._graph.tensors import Column, Traced, is_traced

Handler = Callable[..., Any]
Recording = LayerRecording

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_LARGEST_FLOAT = torch.finfo(torch.float32).max

HANDLERS: dict[str, Handler] = {}
COLUMN_HANDLERS: dict[str, Handler] = {}  # These return a Column, which a mask may come of.


class NoNode(Exception):
    """Says why the graph has no node for this form of a call."""


def _handles(*names: str, table: dict[str, Handler] = HANDLERS) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        table.update(dict.fromkeys(names, handler))
        return handler

    return register


def is_features(value: Any) -> bool:
    return is_traced(value) and value.map is not None and value.dtype in FLOAT_DTYPES


def _number(value: Any) -> float:
    if is_number(value) and not value.step.is_plain:
        raise NoNode("a number that it has computed")
    if not isinstance(value, (int, float)) or not abs(value := float(value)) <= _LARGEST_FLOAT:
        raise NoNode("an operand that is neither a finite number nor features on the same map")
    return value


def _check_channels(dim: Any) -> None:
    if dim not in (1, -1):
        raise NoNode("another axis than the channels")


def _check_parameters(*tensors: Any) -> None:
    if any(map(is_traced, tensors)):
        raise NoNode("a computed weight")


def _join(r: Recording, op: str, *operands: Any) -> Traced:
    """The sum, product, quotient or concatenation of features on one map."""
    if not all(is_features(each) and each.map is operands[0].map for each in operands):
        raise NoNode("an operand that is not features on the same map")
    widths = [int(each.shape[1]) for each in operands]
    if op != "concat" and len(set(widths)) > 1:
        raise NoNode(f"{widths[0]} and {widths[1]} channels")
    dtype = operands[0].dtype
    for each in operands:
        dtype = torch.promote_types(dtype, each.dtype)
    cast = [_cast(r, each, dtype) for each in operands]
    return r.emit(op, cast, sum(widths) if op == "concat" else 0)


def _affine(x: Any, scale: float, shift: float) -> Any:
    return activate(x, Activation.LINEAR, scale, shift)


# Arithmetic


@_handles("add", "radd")
def _add(r: Recording, x: Any, other: Any, *, alpha: float = 1) -> Any:
    alpha = _number(alpha)
    if not is_features(other):
        shift = _number(_number(other) * alpha)
        return _affine(x, 1, shift) if shift else _clone(r, x)
    return _join(r, "add", x, other if alpha == 1 else _affine(other, alpha, 0))


@_handles("sub", "subtract")
def _subtract(r: Recording, x: Any, other: Any, *, alpha: float = 1) -> Any:
    return _add(r, x, other, alpha=-alpha)


@_handles("rsub")
def _subtract_from(r: Recording, x: Any, other: Any) -> Any:
    return _affine(x, -1, _number(other))


@_handles("neg", "negative")
def _negate(r: Recording, x: Any) -> Any:
    return _affine(x, -1, 0)


@_handles("mul", "rmul", "multiply")
def _multiply(r: Recording, x: Any, other: Any) -> Any:
    return _join(r, "multiply", x, other) if is_features(other) else _affine(x, _number(other), 0)


@_handles("div", "divide", "truediv", "true_divide")
def _divide(r: Recording, x: Any, other: Any) -> Any:
    if is_features(other):
        return _join(r, "divide", x, other)
    divisor = _number(other)
    return _affine(x, _number(1 / divisor if divisor else math.inf), 0)


@_handles("pow", "square")
def _square(r: Recording, x: Any, exponent: Any = 2) -> Any:
    if _number(exponent) != 2:
        raise NoNode("a power other than the square")
    x = widened(x)
    return _join(r, "multiply", x, x)


@_handles("cat", "concat", "concatenate")
def _concatenate(r: Recording, tensors: Any, dim: int = 0) -> Any:
    _check_channels(dim)
    return _join(r, "concat", *tensors)


# Activations


@_handles("relu")
def _relu(r: Recording, input: Any) -> Any:
    return r.emit("relu", [input])


@_handles("sigmoid")
def _sigmoid(r: Recording, input: Any) -> Any:
    return activate(input, Activation.SIGMOID)


@_handles("tanh")
def _tanh(r: Recording, input: Any) -> Any:
    return activate(input, Activation.TANH)


@_handles("silu")
def _silu(r: Recording, input: Any) -> Any:
    return activate(input, Activation.SILU)


@_handles("leaky_relu")
def _leaky_relu(r: Recording, input: Any, negative_slope: float = 0.01) -> Any:
    return activate(input, Activation.LEAKY_RELU, _number(negative_slope))


@_handles("elu")
def _elu(r: Recording, input: Any, alpha: float = 1) -> Any:
    return activate(input, Activation.ELU, _number(alpha))


@_handles("selu")
def _selu(r: Recording, input: Any) -> Any:
    return _affine(_elu(r, input, _SELU_ALPHA), _SELU_SCALE, 0)


@_handles("gelu")
def _gelu(r: Recording, input: Any, approximate: str = "none") -> Any:
    return ops.gelu(input, approximate)


@_handles("softplus")
def _softplus(r: Recording, input: Any, beta: float = 1, threshold: float = 20) -> Any:
    return activate(widened(input), Activation.SOFTPLUS, _number(beta), _number(threshold))


@_handles("hardtanh")
def _hardtanh(r: Recording, input: Any, min_val: float = -1, max_val: float = 1) -> Any:
    return activate(input, Activation.CLAMP, _number(min_val), _number(max_val))


@_handles("relu6")
def _relu6(r: Recording, input: Any) -> Any:
    return _hardtanh(r, input, 0, 6)


@_handles("hardsigmoid")
def _hardsigmoid(r: Recording, input: Any) -> Any:
    return _hardtanh(r, _affine(input, 1 / 6, 1 / 2), 0, 1)


@_handles("hardswish")
def _hardswish(r: Recording, input: Any) -> Any:
    return _join(r, "multiply", input, _hardsigmoid(r, input))


# Layers


@_handles("linear")
def _linear(r: Recording, input: Any, weight: Any, bias: Any = None) -> Any:
    _check_parameters(weight, bias)
    if weight.ndim != 2 or not weight.is_contiguous():
        raise NoNode("a weight that is not a contiguous matrix")
    return functions.multiply("linear", input, weight, bias, None)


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
) -> Any:
    values = weight, bias, running_mean, running_var
    _check_parameters(*values)
    return norms.normalize(input, values, training, _number(momentum), _number(eps))


@_handles("layer_norm")
def _layer_norm(
    r: Recording,
    input: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    _check_parameters(weight, bias)
    if tuple(normalized_shape) != (input.shape[1],):
        raise NoNode("other axes than the channels")
    return ops.layer_norm(input, weight, bias, _number(eps))


@_handles("group_norm")
def _group_norm(
    r: Recording,
    input: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    _check_parameters(weight, bias)
    return ops.group_norm(input, num_groups, weight, bias, _number(eps))


def _softmax(log: bool) -> Handler:
    def handler(r: Recording, input: Any, dim: Any = None, dtype: Any = None, **_: Any) -> Any:
        _check_channels(1 if dim is None else dim)
        if dtype is not None:
            raise NoNode("a dtype")
        return ops.softmax(input, log)

    return handler


HANDLERS.update(softmax=_softmax(False), log_softmax=_softmax(True))


def _draw_mask(shape: tuple[int, int], dtype: torch.dtype, device: Any, p: float) -> torch.Tensor:
    return torch.nn.functional.dropout(torch.ones(shape, dtype=dtype, device=device), p)


@_handles("dropout")
def _dropout(r: Recording, input: Any, *, p: float, training: bool) -> Any:
    """PyTorch draws the mask, so that a seed gives that of the eager model."""
    if not training or _number(p) == 0:
        return ops.dropout(input, _number(p), training)
    if input.node is None:
        raise NoNode("a tensor that may have any layout")
    facts = tuple(input.shape), input.dtype, input.device
    step = r.call(_draw_mask, *facts, _number(p), needed=True)
    return _join(r, "multiply", input, input.map.carry(r.tensor(step, *facts)))


@_handles("alpha_dropout")
def _alpha_dropout(r: Recording, input: Any, *, p: float, training: bool) -> Any:
    if training and p > 0:
        raise NoNode("training")
    return input


# Copies and conversions


@_handles("clone")
def _clone(r: Recording, x: Any) -> Any:
    if not (r.is_open(x) and r.piece_has_ambient()):
        return _affine(x, 1, 0)
    made = Traced.make(r, x.shapes, x.dtype, x.device)
    made.piece, made.node, made.map, made.sizes = x.piece, x.node, x.map, list(x.sizes)
    return made


@_handles("contiguous")
def _contiguous(r: Recording, x: Any) -> Any:
    if x.node is None and not r.exports:
        raise NoNode("a tensor that may have any layout")
    return x


@_handles("detach")
def _detach(r: Recording, x: Any) -> Any:
    if not (r.exports or (r.is_open(x) and not x.piece.ambient.has_gradients)):
        raise NoNode("a tensor that may have a gradient")
    return x


def _cast(r: Recording, x: Any, dtype: torch.dtype) -> Any:
    if dtype not in FLOAT_DTYPES:
        raise NoNode(str(dtype))
    return x if x.dtype is dtype else r.emit("cast", [x], dtype=dtype)


@_handles("to", "type_as")
def _move(r: Recording, x: Any, *targets: Any, non_blocking: bool = False, **named: Any) -> Any:
    dtype = x.dtype
    for target in (*targets, *named.values()):
        if isinstance(target, torch.Tensor) and target.device == x.device:
            dtype = target.dtype
        elif isinstance(target, torch.dtype):
            dtype = target
        elif not isinstance(target, (str, torch.device)) or torch.device(target) != x.device:
            raise NoNode("another device or layout")
    return _cast(r, x, dtype)


def _conversion(dtype: torch.dtype) -> Handler:
    return lambda r, x: _cast(r, x, dtype)


HANDLERS.update(
    {name: _conversion(getattr(torch, name)) for name in ("double", "float", "half", "bfloat16")}
)


# Masks


def _column(r: Recording, x: Any) -> Column:
    if is_traced(x) and x.column is not None and r.is_open(x.column.base):
        return x.column
    if not is_features(x) or x.shapes[0][1] != 1:
        raise NoNode("several channels")
    return Column(x, is_flat=False)


def _truths(r: Recording, *operands: Any) -> list[Traced]:
    columns = [_column(r, each) for each in operands]
    if any(each.dtype is not torch.bool for each in operands):
        raise NoNode("numbers")
    if len({each.is_flat for each in columns}) > 1:
        raise NoNode("masks of different shapes")
    return [each.base for each in columns]


def _comparison(sign: int, or_equal: bool) -> Handler:
    def compare(r: Recording, x: Any, other: Any) -> Column:
        base, is_flat = _column(r, x)
        if not x.is_floating_point():
            raise NoNode("truth values")
        bound = _number(other)
        with r.aside():
            bound = _number(torch.tensor(bound, dtype=x.dtype).item())  # As PyTorch rounds it.
        values = base if sign > 0 else _negate(r, base)
        return Column(activate(values, Activation.STEP, sign * bound, or_equal), is_flat)

    return compare


COLUMN_HANDLERS.update(
    gt=_comparison(1, False),
    ge=_comparison(1, True),
    lt=_comparison(-1, False),
    le=_comparison(-1, True),
)


@_handles("and", "logical_and", table=COLUMN_HANDLERS)
def _both(r: Recording, x: Any, other: Any) -> Column:
    return Column(_join(r, "multiply", *_truths(r, x, other)), x.column.is_flat)


@_handles("or", "logical_or", table=COLUMN_HANDLERS)
def _either(r: Recording, x: Any, other: Any) -> Column:
    total = _join(r, "add", *_truths(r, x, other))
    return Column(activate(total, Activation.STEP), x.column.is_flat)


@_handles("invert", "logical_not", table=COLUMN_HANDLERS)
def _not(r: Recording, x: Any) -> Column:
    return Column(_affine(_truths(r, x)[0], -1, 1), x.column.is_flat)


@_handles("flatten", table=COLUMN_HANDLERS)
def _flatten(r: Recording, x: Any) -> Column:
    return Column(_column(r, x).base, is_flat=True)


@_handles("squeeze", table=COLUMN_HANDLERS)
def _squeeze(r: Recording, x: Any, dim: int = -1) -> Column:
    _check_channels(dim)
    return _flatten(r, x)


@_handles("view", "reshape", table=COLUMN_HANDLERS)
def _reshape(r: Recording, x: Any, *shape: Any) -> Column:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    if list(map(type, sizes)) != [int] or sizes != (-1,):
        raise NoNode("another shape")
    return _flatten(r, x)


@_handles("getitem", table=COLUMN_HANDLERS)
def _first_channel(r: Recording, x: Any, index: Any) -> Column:
    is_plain = type(index) is tuple and list(map(type, index)) == [slice, int]
    if not is_plain or index != (slice(None), 0) or _column(r, x).is_flat:
        raise NoNode("another index")
    return _flatten(r, x)
