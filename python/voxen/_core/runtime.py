"""The engine's context on each device, and what differs between versions of PyTorch."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from voxen import _engine

P = ParamSpec("P")
R = TypeVar("R")

CPU = torch.device("cpu")

# In the order of voxen_dtype.
DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int32)

GLOBAL_HOOKS = [
    getattr(torch.nn.modules.module, f"_global_{kind}_hooks")
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]

EXPORT_REMEDY = (
    "torch.jit.trace, torch.export and ONNX cannot hold Voxen's layers, whose maps depend on the "
    "data; use voxen.export, or voxen.compile for speed"
)

_contexts: dict[torch.device, object] = {}


def stream_reader(index: int) -> Callable[[], int]:
    # The public call builds a Stream object, which takes as long as a kernel launch.
    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    if raw_stream is not None:
        return functools.partial(raw_stream, index)
    return lambda: torch.cuda.current_stream(index).cuda_stream


def _matmul_precision_reader() -> Callable[[], object]:
    # From PyTorch 2.9 on, the older getter raises once the newer setting has been used.
    getter = getattr(torch._C, "_get_fp32_precision_getter", None)
    if getter is not None:
        return functools.partial(getter, "cuda", "matmul")
    return lambda: "tf32" if torch.backends.cuda.matmul.allow_tf32 else "ieee"


_matmul_precision = _matmul_precision_reader()

# A front end's own switches for TF32, each as a module's namespace and a name in it.
TF32_SWITCHES: list[tuple[dict[str, Any], str]] = []


def wants_tf32() -> bool:
    """Asked at every call on a GPU, since a script may change its mind at any time."""
    for namespace, name in TF32_SWITCHES:
        if namespace[name]:
            return True
    return _matmul_precision() == "tf32"


def _create_context(device: torch.device) -> object:
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"Voxen runs on cpu and cuda, not on {device}; move the input with .to()")
    on_gpu = device.type == "cuda"
    return _engine.context_create(
        device.index if on_gpu else -1,
        device,
        stream_reader(device.index) if on_gpu else torch.get_num_threads,
        wants_tf32,
        lambda rows, columns, dtype: torch.empty((rows, columns), dtype=dtype, device=device),
        torch.empty_like,
        functools.partial(torch.UntypedStorage, device=device),
        DTYPES,
        torch.cuda.OutOfMemoryError,
        Tensor,
        getattr(Tensor, "__dlpack_c_exchange_api__", None),
    )


def context_for(device: torch.device) -> object:
    """The context of a tensor's device."""
    return _contexts.get(device) or _contexts.setdefault(device, _create_context(device))


def _after_fork() -> None:
    for context in _contexts.values():
        _engine.context_after_fork(context)


os.register_at_fork(after_in_child=_after_fork)


def _autocast_dtype(on_gpu: bool) -> torch.dtype | None:
    kind = "cuda" if on_gpu else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def _autocast_dtype_before_2_4(on_gpu: bool) -> torch.dtype | None:
    if on_gpu:
        return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
    return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None


autocast_dtype = (
    _autocast_dtype if hasattr(torch, "get_autocast_dtype") else _autocast_dtype_before_2_4
)


is_autocasting = torch._C._is_any_autocast_enabled


def autocast_dtype_of(features: Tensor) -> torch.dtype | None:
    """The type to which autocast rounds these features for a layer, if any."""
    if not is_autocasting() or features.dtype is torch.float64:
        return None
    return autocast_dtype(features.is_cuda)


def widened(features: Tensor) -> Tensor:
    """For the functions that autocast runs in float32, which it does on GPUs alone."""
    return features.float() if features.is_cuda and autocast_dtype_of(features) else features


def check_floating(features: Tensor) -> None:
    if not features.is_floating_point():
        raise TypeError(f"features have dtype {features.dtype}; convert them with .float()")


def constant(channels: int, value: float, like: Tensor) -> Tensor:
    """For a parameter that a layer lacks and its node needs. It is real even in a trace."""
    dtype, device = like.dtype, like.device
    with torch._C.DisableTorchFunction(), torch.inference_mode(False):
        return torch.full((channels,), value, dtype=dtype, device=device)


def weight_and_bias(module: Any, weight: str) -> tuple[Any, Any]:
    """Those attributes. A module finds its own only after a failed search, which is slow."""
    own = module._parameters
    if weight in own and "bias" in own:
        return own[weight], own["bias"]
    return getattr(module, weight), module.bias


def has_hooks(module: Any) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


@functools.lru_cache
def _is_original(forward: Any) -> bool:
    """A forward() from elsewhere has replaced its class's own."""
    home = getattr(forward, "__globals__", {}).get("__name__", "")
    return home.startswith(("torch.nn.modules.", "voxen."))


def is_plain(module: Any, kind: type[Any]) -> bool:
    """Whether calling the module would run that class's forward() and nothing else."""
    return (
        type(module) is kind
        and not (has_hooks(module) or "forward" in module.__dict__ or any(GLOBAL_HOOKS))
        and _is_original(kind.forward)
    )


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Afterwards each submodule has its own mode again."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def _probe_saved_tensor_hooks(_: bool) -> bool:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True


_saved_tensor_hooks = getattr(
    torch._C._autograd, "_top_saved_tensors_default_hooks", _probe_saved_tensor_hooks
)


def is_transformed() -> bool:
    """Under checkpointing or torch.func, which work on the tensors that each operator saves."""
    if torch._C._are_functorch_transforms_active():
        return True
    return torch.is_grad_enabled() and bool(_saved_tensor_hooks(True))


def _compile_flag() -> Callable[[], bool]:
    if hasattr(getattr(torch, "compiler", None), "is_dynamo_compiling"):
        return torch.compiler.is_dynamo_compiling
    from torch._dynamo import is_compiling as flag

    return flag


is_compiling = _compile_flag()
_is_exporting = getattr(getattr(torch, "compiler", None), "is_exporting", lambda: False)


def untraced(function: Any) -> Any:
    """For use while is_compiling(). eager() is the usual way."""
    if _is_exporting():
        raise RuntimeError(EXPORT_REMEDY)
    return torch._dynamo.disable(function)


def eager(function: Callable[P, R]) -> Callable[P, R]:
    """Makes torch.compile break its graph at `function`, without importing the compiler."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return (untraced(function) if is_compiling() else function)(*args, **kwargs)

    return call
