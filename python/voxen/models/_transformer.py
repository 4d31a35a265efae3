"""Point Transformer V3 and its family: a U-Net of blocks, with pooling between its levels."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from voxen import spconv
from voxen._core.functions import Reduction
from voxen.models import _levels
from voxen.models._blocks import Attention, Block
from voxen.models._draft import Draft, Holder, Variant, batch_norm
from voxen.models._model import Model, Pass
from voxen.models._options import LitePT, Transformer
from voxen.ops.curves import curve_number


def _layer_norm(channels: int, affine: bool = True) -> nn.Module:
    return nn.LayerNorm(channels, elementwise_affine=affine)


def _norm(options: Transformer, is_batch_norm: bool, channels: int) -> nn.Module:
    make = batch_norm if is_batch_norm else _layer_norm
    if not options.get("pdnorm_bn" if is_batch_norm else "pdnorm_ln"):
        return make(channels)
    conditions = list(options.get("pdnorm_conditions"))
    norms = nn.ModuleList(make(channels, options.get("pdnorm_affine")) for _ in conditions)
    return Holder(norm=norms, conditions=conditions)


def _has(options: Transformer, side: str, part: str, level: int) -> bool:
    flags = options.get(f"{side}_{part}")
    return options.get(f"{side}_depths")[level] > 0 and (flags is None or flags[level])


def _patch_size(options: Transformer, side: str, level: int) -> int:
    """Pointcept cuts a level into patches once, so its decoder has the encoder's."""
    own = int(options.get(f"{side}_patch_size")[level])
    shared = options.enc_patch_size[level] if _has(options, "enc", "attn", level) else own
    if own != shared and not options.get("enable_flash", True):
        raise ValueError("without enable_flash, dec_patch_size must repeat enc_patch_size")
    return shared


def _attention(options: Transformer, side: str, level: int, index: int) -> Attention | None:
    if not _has(options, side, "attn", level):
        return None
    if isinstance(options, LitePT):
        base = options.get(f"{side}_rope_freq")[level]
    else:
        base = (side == "enc" or options.get("dec_rope_enable")) and options.get("rope_base")
    return Attention(
        options,
        options.get(f"{side}_channels")[level],
        heads=options.get(f"{side}_num_head")[level],
        patch_size=_patch_size(options, side, level),
        shrinks=not options.get("enable_flash", True),
        scale=options.qk_scale or 0,
        curve=curve_number(options.orders[index % len(options.orders)]),
        inherits_depth=options.inherits_codes,
        rotary_base=base or 0,
    )


def _blocks(options: Transformer, side: str, level: int) -> dict[str, Block]:
    """The chance of dropping a path rises with the level, and in the encoder with each block."""
    depths, channels = options.get(f"{side}_depths"), options.get(f"{side}_channels")[level]
    all_chances = torch.linspace(0, options.drop_path, sum(depths), device="cpu")
    chances = all_chances.split(list(depths))[level].tolist()
    conv_name = "conv" if isinstance(options, LitePT) else "cpe"
    return {
        f"block{index}": Block(
            options,
            channels,
            functools.partial(_norm, options, False),
            conv_name if _has(options, side, "conv", level) else None,
            _attention(options, side, level, index),
            chance,
        )
        for index, chance in enumerate(chances if side == "enc" else chances[::-1])
    }


def _write_blocks(draft: Draft, stage: Any, x: int, first: int, positions: Any) -> int:
    for block in stage.children():
        if isinstance(block, Block):
            x = first = block.write(draft, x, first, positions)
    return x


def _mask_column(mask: Any, rows: int) -> Tensor:
    found = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
    if found not in (torch.bool, torch.uint8):
        raise TypeError(f"mask is {found}; give a tensor with one bool for each row")
    if mask.shape != (rows,):
        raise ValueError(f"mask has the shape {list(mask.shape)}, but feat has {rows} rows")
    return mask.bool()[:, None]


class PointTransformer(Model):
    def __init__(self, options: Transformer) -> None:
        super().__init__()
        self.options = options
        widths = options.enc_channels
        norm = functools.partial(_norm, options, options.has_batch_norm)
        if options.has_batch_norm:
            conv = spconv.SubMConv3d(options.in_channels, widths[0], 5, bias=False)
            stem = Holder(conv=conv, norm=norm(widths[0]))
        else:
            stem = Holder(linear=nn.Linear(options.in_channels, widths[0]), norm=norm(widths[0]))
        token = nn.Parameter(torch.zeros(1, widths[0])) if options.get("mask_token") else None
        self.embedding: Any = Holder(stem=stem, mask_token=token)

        self.enc = Holder()
        for level, width in enumerate(widths):
            down = None
            if level > 0:
                down = Holder(proj=nn.Linear(widths[level - 1], width), norm=Holder(norm(width)))
            self.enc.add_module(f"enc{level}", Holder(down=down, **_blocks(options, "enc", level)))
        if not options.enc_mode:
            self._add_decoder(norm)
        if not options.has_batch_norm:
            self._initialize_narrowly()
        if options.get("freeze_encoder"):
            self.embedding.requires_grad_(False)
            self.enc.requires_grad_(False)

    def _add_decoder(self, norm: Callable[[int], nn.Module]) -> None:
        options, self.dec = self.options, Holder()
        below = options.enc_channels[-1]
        for level, width in reversed(list(enumerate(options.dec_channels))):
            up = Holder(
                proj=Holder(nn.Linear(below, width), norm(width)),
                proj_skip=Holder(nn.Linear(options.enc_channels[level], width), norm(width)),
            )
            self.dec.add_module(f"dec{level}", Holder(up=up, **_blocks(options, "dec", level)))
            below = width

    def _initialize_narrowly(self) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Linear | spconv.SubMConv3d):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def variant_for(self, data: Mapping[str, Any], variant: Variant) -> Variant:
        if self.options.get("pdnorm_bn") or self.options.get("pdnorm_ln"):
            given = data.get("condition", [None])
            variant = variant._replace(condition=given if isinstance(given, str) else given[0])
        if "mask" not in data or self.options.get("mask_token") is None:
            return variant
        if not self.options.get("mask_token"):
            raise ValueError("the input has a mask, but the model was built without mask_token")
        return variant._replace(is_masked=True)

    def input(self, name: str, data: Mapping[str, Any], features: Tensor) -> Tensor:
        if name == "coord":
            if "coord" not in data:
                raise KeyError("the model's input needs coord, for its rotary positions")
            if data["coord"].requires_grad and torch.is_grad_enabled():
                raise RuntimeError("rotary positions have no gradient; detach coord")
            return data["coord"].detach().to(torch.promote_types(features.dtype, torch.float32))
        if "mask" not in data or not self.options.get("mask_token"):
            return features
        mask = _mask_column(data["mask"], len(features))
        if name == "feat":  # The graph multiplies by 0, which would leave a NaN.
            return features.masked_fill(mask, 0)
        token = self.embedding.mask_token.to(features.dtype)
        return mask * token if name == "tokens" else ~mask * torch.ones_like(token)

    def _write_stem(self, draft: Draft) -> int:
        stem, width = self.embedding.stem, self.options.enc_channels[0]
        x = draft.input("feat", self.options.in_channels)
        x = draft.conv(stem.conv, x) if hasattr(stem, "conv") else draft.linear(stem.linear, x)
        x = draft.gelu(draft.norm(stem.norm, x))
        if not draft.variant.is_masked:
            return x
        kept = draft.node("multiply", x, draft.input("kept", width))
        return draft.node("add", kept, draft.input("tokens", width))

    def write(self, draft: Draft) -> list[int]:
        """The result; or if others are needed too, those of all levels from the finest."""
        options = self.options

        @functools.cache
        def positions(level: int) -> int:
            if level > 0:
                return draft.average(positions(level - 1), options.stride[level - 1])
            return draft.input("coord", 3, torch.promote_types(draft.variant.dtype, torch.float32))

        x = self._write_stem(draft)
        levels = []
        for level in range(len(options.enc_channels)):
            stage = self.enc[f"enc{level}"]
            if level > 0:
                x = draft.pool(
                    draft.linear(stage.down.proj, x), options.stride[level - 1], Reduction.MAX
                )
                x = draft.gelu(draft.norm(stage.down.norm[0], x))
            x = _write_blocks(draft, stage, x, x, functools.partial(positions, level))
            levels.append(x)
        if options.enc_mode:
            return levels
        for level in reversed(range(len(options.stride))):
            stage = self.dec[f"dec{level}"]
            coarse, skip = (
                draft.gelu(draft.norm(pair[1], draft.linear(pair[0], rows)))
                for pair, rows in ((stage.up.proj, x), (stage.up.proj_skip, levels[level]))
            )
            x = draft.node("add", draft.unpool(coarse, options.stride[level], onto=skip), skip)
            # PT-v3m1's checkpoints depend on this.
            convolved = skip if options.inherits_codes else x
            x = _write_blocks(draft, stage, x, convolved, functools.partial(positions, level))
            levels[level] = x
        return levels if options.get("traceable") else [x]

    def finish(self, made: Pass) -> Any:
        return _levels.linked_points(self.options, made)
