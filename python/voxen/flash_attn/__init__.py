"""flash_attn's six attention functions, on the CPU too; see docs/companions.md."""

import sys
from typing import Any

import torch
from torch import Tensor

from voxen.flash_attn._attend import Options, attend

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
]
__version__ = "2.7.4"  # Of the interface.
flash_attn_interface = sys.modules[__name__]


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: Any,
    max_seqlen_k: Any,
    *options: Any,
    **named: Any,
) -> Tensor:
    """On [rows, heads, channels]. The options are those of Options, in its order."""
    return attend(q, k, v, cu_seqlens_q, cu_seqlens_k, Options(*options, **named))


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: Any,
    max_seqlen_k: Any,
    *options: Any,
    **named: Any,
) -> Tensor:
    k, v = kv.unbind(1)
    return attend(q, k, v, cu_seqlens_q, cu_seqlens_k, Options(*options, **named))


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: Any, *options: Any, **named: Any
) -> Tensor:
    q, k, v = qkv.unbind(1)
    return attend(q, k, v, cu_seqlens, cu_seqlens, Options(*options, **named))


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, *options: Any, **named: Any) -> Tensor:
    """On [batch, length, heads, channels]."""
    return attend(q, k, v, None, None, Options(*options, **named))


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *options: Any, **named: Any) -> Tensor:
    return flash_attn_func(q, kv[:, :, 0], kv[:, :, 1], *options, **named)


def flash_attn_qkvpacked_func(qkv: Tensor, *options: Any, **named: Any) -> Tensor:
    q, k, v = torch.unbind(qkv, 2)
    return flash_attn_func(q, k, v, *options, **named)


def _register() -> None:
    for name in ("flash_attn", "flash_attn.flash_attn_interface"):
        sys.modules[name] = flash_attn_interface
