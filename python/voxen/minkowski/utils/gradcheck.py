"""Numerical checks of gradients."""

from typing import Any

import torch


def gradcheck(
    func: Any,
    inputs: Any,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    check_sparse_nnz: bool = False,
    **options: Any,
) -> bool:
    """torch.autograd.gradcheck of `func.apply`, or of `func` if it has no such method."""
    return torch.autograd.gradcheck(
        getattr(func, "apply", func),
        inputs,
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
        **options,
    )
