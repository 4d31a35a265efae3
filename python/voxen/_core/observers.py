"""PyTorch's tools that watch its operators. They cannot see the engine's, so they are told."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from voxen._core.runtime import EXPORT_REMEDY

_dispatch_modes = torch._C._len_torch_dispatch_stack
_tracing_state = torch._C._get_tracing_state
_transforms = torch._C._are_functorch_transforms_active


def is_observed() -> Any:
    return _dispatch_modes() or _tracing_state() or _transforms() or forward_ad._current_level >= 0


def _mode_names() -> str:
    return " ".join(type(mode).__name__ for mode in _get_current_dispatch_mode_stack())


def refuse_observers(tensors: Sequence[Tensor] = ()) -> None:
    """Raises if one is at work that would get a wrong result."""
    if _tracing_state() or any(word in _mode_names() for word in ("Fake", "Proxy", "Functional")):
        raise RuntimeError(EXPORT_REMEDY)
    if _transforms():
        raise RuntimeError(
            "Voxen's layers do not run under torch.func's vmap, grad or jvp; put the samples into "
            "one batch or loop over them, and use torch.autograd.grad"
        )
    if any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
        raise RuntimeError(
            "Voxen's layers have no forward-mode derivative; use torch.autograd.functional.jvp, "
            "which takes two backward passes"
        )


def counts_flops() -> bool:
    return "FlopCounter" in _mode_names()


def report_products(count: int) -> None:
    """Shows FlopCounterMode that many multiply-adds, as a product that computes nothing."""
    torch.empty(1, count, device="meta") @ torch.empty(count, 1, device="meta")
