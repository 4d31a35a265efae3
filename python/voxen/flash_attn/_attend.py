"""The choice between Voxen's kernels and PyTorch's, which take what those lack."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from voxen import ops
from voxen._core.runtime import eager

_WIDEST_OWN_HEAD = 128


class Options(NamedTuple):
    dropout_p: float = 0.0
    softmax_scale: float | None = None
    causal: bool = False
    window_size: tuple[int, int] = (-1, -1)
    softcap: float = 0.0
    alibi_slopes: Any = None
    deterministic: bool = False
    return_attn_probs: bool = False
    block_table: Any = None

    def check(self) -> None:
        for name in "softcap", "alibi_slopes", "return_attn_probs", "block_table":
            value = getattr(self, name)
            if isinstance(value, Tensor) or value:
                raise NotImplementedError(f"Voxen's flash_attn lacks {name}")

    @property
    def is_masked(self) -> bool:
        return self.causal or max(self.window_size) >= 0


def _mask(queries: int, keys: int, options: Options, device: torch.device) -> Tensor:
    """The last query stands at the last key."""
    ahead = (
        torch.arange(keys, device=device)
        - torch.arange(keys - queries, keys, device=device)[:, None]
    )
    left, right = (queries + keys if reach < 0 else reach for reach in options.window_size)
    return (ahead >= -left) & (ahead <= (0 if options.causal else right))


def _in_pytorch(q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
    """On [batch, length, heads, channels]. A query without keys gives zeros."""
    mask = seen = None
    if options.is_masked:
        mask = _mask(q.shape[1], k.shape[1], options, q.device)
        seen = mask.any(1, keepdim=True)
        mask = mask | ~seen
    if options.softmax_scale is not None:
        q = q * (options.softmax_scale * q.shape[-1] ** 0.5)
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    out = scaled_dot_product_attention(q, k, v, mask, options.dropout_p)
    return (out if seen is None else out * seen).transpose(1, 2).contiguous()


def _by_segment(q: Tensor, k: Tensor, v: Tensor, starts: Any, options: Options) -> Tensor:
    sizes, key_sizes = ([b - a for a, b in itertools.pairwise(each.tolist())] for each in starts)
    parts = zip(q.split(sizes), k.split(key_sizes), v.split(key_sizes), strict=True)
    return torch.cat([_in_pytorch(a[None], b[None], c[None], options)[0] for a, b, c in parts])


@eager
def attend(
    q: Tensor, k: Tensor, v: Tensor, starts: Tensor | None, key_starts: Any, options: Options
) -> Tensor:
    options.check()
    if q.shape[-2] % k.shape[-2]:
        raise ValueError(f"{k.shape[-2]} heads of keys do not divide {q.shape[-2]} of queries")
    if (sharing := q.shape[-2] // k.shape[-2]) > 1:
        k, v = (each.repeat_interleave(sharing, -2) for each in (k, v))
    if starts is None:
        return _in_pytorch(q, k, v, options)
    scale = options.softmax_scale
    is_usual = q.shape[-1] <= _WIDEST_OWN_HEAD and (scale is None or scale > 0)
    if options.dropout_p or options.is_masked or not is_usual:
        return _by_segment(q, k, v, (starts, key_starts), options)
    own_starts = None if key_starts is starts else key_starts
    return ops.attention(q, k, v, starts, key_starts=own_starts, scale=scale)
