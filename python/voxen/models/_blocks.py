"""The block of Point Transformer V3 (Wu et al., 2024), and LitePT's (Yue et al., 2025)."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from voxen import spconv
from voxen.models._draft import Draft, Holder
from voxen.models._options import Transformer
from voxen.ops.curves import curve_number


def _frequencies(base: float, head_width: int) -> Tensor:
    pairs = head_width // 6
    return base ** -(torch.arange(pairs) / pairs)


def _check_frequencies(base: float, rope: Any, state: Any, prefix: str) -> None:
    """The engine computes them from the base, so a checkpoint's must be the same."""
    stored = state.get(prefix + "inv_freq")
    if stored is None or stored.shape != rope.inv_freq.shape:
        return
    if not torch.allclose(stored.float().cpu(), _frequencies(base, 6 * len(stored)), 0.01, 1e-7):
        raise ValueError(f"{prefix}inv_freq was made with another rope_base than {base}")


class Attention(nn.Module):
    """`settings` are the attributes of its node."""

    def __init__(self, options: Transformer, channels: int, **settings: Any) -> None:
        super().__init__()
        heads, base = settings["heads"], settings["rotary_base"]
        if channels % (heads * 6 if base else heads):
            parts = "heads of a multiple of 6" if base else "heads"
            raise ValueError(f"{channels} channels are not {heads} {parts}; change num_head")
        self.patch_size, self.scale = settings.pop("patch_size"), settings.pop("scale")
        self.options, self.settings = options, settings
        self.qkv = nn.Linear(channels, 3 * channels, bias=options.qkv_bias)
        self.proj = nn.Linear(channels, channels)
        self.proj_drop = nn.Dropout(options.proj_drop)
        if base and options.get("rope_base"):
            self.rope = nn.Module()
            self.rope.register_buffer("inv_freq", _frequencies(base, channels // heads))

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        if hasattr(self, "rope"):
            _check_frequencies(self.settings["rotary_base"], self.rope, state, prefix + "rope.")
        super()._load_from_state_dict(state, prefix, *rest)

    def _random_settings(self) -> dict[str, Any]:
        options = self.options
        curves = {curve_number(name) for name in options.orders} if options.shuffle_orders else ()
        return {
            "shuffled": sum(1 << curve for curve in curves),
            "jitter": max(options.get("jitter_coords") or 1, 1),
            "rescale": max(options.get("rescale_coords") or 1, 1),
        }

    def write(self, draft: Draft, x: int, positions: Callable[[], int]) -> int:
        draft.trains |= self.training
        inputs = [draft.linear(self.qkv, x), *([positions()] if hasattr(self, "rope") else [])]
        random = self._random_settings() if self.training else {}
        sizes = {"patch_size": self.patch_size, "scale": self.scale}
        x = draft.node("attention", *inputs, **self.settings, **sizes, **random)
        return draft.drop("dropout", self.proj_drop, draft.linear(self.proj, x))


class Block(nn.Module):
    """A convolution that encodes positions or else a norm; then perhaps attention and an MLP."""

    def __init__(
        self,
        options: Transformer,
        channels: int,
        layer_norm: Callable[[int], nn.Module],
        conv_name: str | None,
        attention: Attention | None,
        drop_path: float,
    ) -> None:
        super().__init__()
        self.options, self.conv_name = options, conv_name
        if conv_name:
            conv = spconv.SubMConv3d(channels, channels, 3, bias=True)
            self.add_module(
                conv_name, Holder(conv, nn.Linear(channels, channels), layer_norm(channels))
            )
        else:
            self.norm0 = Holder(layer_norm(channels))
        if attention is None:
            return
        hidden = int(channels * options.mlp_ratio)
        mlp = Holder(
            fc1=nn.Linear(channels, hidden),
            fc2=nn.Linear(hidden, channels),
            drop=nn.Dropout(options.proj_drop),
        )
        for number, name, branch in (1, "attn", attention), (2, "mlp", Holder(mlp)):
            self.add_module(f"norm{number}", Holder(layer_norm(channels)))
            if (scale := options.get("layer_scale")) is not None:
                gamma = nn.Parameter(torch.full((channels,), float(scale)))
                self.add_module(f"ls{number}", Holder(Holder(gamma=gamma)))
            self.add_module(name, branch)
        self.drop_path = nn.Dropout(drop_path)  # Of whole rows.

    def _part(self, name: str) -> Any:
        return getattr(self, name, None)

    def _write_mlp(self, draft: Draft, x: int) -> int:
        mlp = self._part("mlp")[0]
        x = draft.drop("dropout", mlp.drop, draft.gelu(draft.linear(mlp.fc1, x)))
        return draft.drop("dropout", mlp.drop, draft.linear(mlp.fc2, x))

    def _write_branch(self, draft: Draft, x: int, number: int, branch: Callable[[int], int]) -> int:
        norm, scale = self._part(f"norm{number}")[0], self._part(f"ls{number}")
        change = branch(draft.norm(norm, x) if self.options.pre_norm else x)
        if scale is not None:
            change = draft.scale(scale[0], change)
        x = draft.node("add", draft.drop("drop_path", self.drop_path, change), x)
        return x if self.options.pre_norm else draft.norm(norm, x)

    def write(self, draft: Draft, x: int, convolved: int, positions: Callable[[], int]) -> int:
        """The convolution reads `convolved`, which in a stage's first block may differ from `x`."""
        if self.conv_name:
            conv, linear, norm = self._part(self.conv_name).children()
            encoded = draft.norm(norm, draft.linear(linear, draft.conv(conv, convolved)))
            x = draft.node("add", encoded, x)
        else:
            x = draft.norm(self.norm0[0], x)
        if (attention := self._part("attn")) is None:
            return x
        x = self._write_branch(draft, x, 1, lambda rows: attention.write(draft, rows, positions))
        return self._write_branch(draft, x, 2, functools.partial(self._write_mlp, draft))
