"""The state of a thread that decides what PyTorch's functions and the operators do."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from voxen._core.runtime import autocast_dtype


class Ambient(NamedTuple):
    is_inference: bool
    has_gradients: bool
    cpu_autocast: torch.dtype | None
    gpu_autocast: torch.dtype | None

    @staticmethod
    def now() -> Ambient:
        modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        return Ambient(*modes, autocast_dtype(False), autocast_dtype(True))

    def bound(self, function: Callable[..., Any], outer: Ambient) -> Callable[..., Any]:
        """The function, to be called under `outer`, as it runs under this one."""
        if self == outer:
            return function

        def call(*args: Any) -> Any:
            with contextlib.ExitStack() as stack:
                if self.is_inference != outer.is_inference:
                    stack.enter_context(torch.inference_mode(self.is_inference))
                stack.enter_context(torch.set_grad_enabled(self.has_gradients))
                for device, own, other in zip(("cpu", "cuda"), self[2:], outer[2:], strict=True):
                    if own != other:
                        stack.enter_context(torch.autocast(device, own, enabled=own is not None))
                return function(*args)

        return call
