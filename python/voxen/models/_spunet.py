"""SpUNet: the residual U-Net of Choy, Gwak and Savarese (2019), with Pointcept's names."""

from typing import Any

from torch import nn

from voxen import spconv
from voxen._core.functions import Reduction
from voxen.models import _options
from voxen.models._draft import Draft, Holder, batch_norm
from voxen.models._model import Model, Pass


def _submanifold(inputs: int, outputs: int, size: int, bias: bool = False) -> Any:
    conv = spconv.SubMConv3d(inputs, outputs, size, bias=bias)
    nn.init.trunc_normal_(conv.weight, std=0.02)
    if conv.bias is not None:
        nn.init.zeros_(conv.bias)
    return conv


def _normed(conv: Any) -> Holder:
    return Holder(conv, batch_norm(conv.out_channels))


def _stage(inputs: int, width: int, depth: int) -> Holder:
    blocks = {}
    for index, given in enumerate([inputs, *[width] * depth][:depth]):
        blocks[f"block{index}"] = Holder(
            proj=None if given == width else _normed(_submanifold(given, width, 1)),
            conv1=_submanifold(given, width, 3),
            bn1=batch_norm(width),
            conv2=_submanifold(width, width, 3),
            bn2=batch_norm(width),
        )
    return Holder(**blocks)


def _write_normed(draft: Draft, pair: Any, x: int, onto: int | None = None) -> int:
    return draft.norm(pair[1], draft.conv(pair[0], x, onto))


def _write_stage(draft: Draft, stage: Any, x: int) -> int:
    for block in stage.children():
        inner = draft.node("relu", _write_normed(draft, (block.conv1, block.bn1), x))
        shortcut = _write_normed(draft, block.proj, x) if hasattr(block, "proj") else x
        inner = _write_normed(draft, (block.conv2, block.bn2), inner)
        x = draft.node("relu", draft.node("add", inner, shortcut))
    return x


class SpUNet(Model):
    def __init__(self, options: _options.SpUNet) -> None:
        super().__init__()
        self.options = options
        levels = len(options.layers) // 2
        falling = [options.base_channels, *options.channels[:levels]]
        rising = options.channels[::-1]  # From the finest level, as are the lists below.
        self.conv_input = _normed(_submanifold(options.in_channels, falling[0], 5))
        self.down, self.up, self.enc, self.dec = (nn.ModuleList() for _ in range(4))
        for level in range(levels):
            fine, coarse = falling[level : level + 2]
            self.down.append(_normed(spconv.SparseConv3d(fine, coarse, 2, 2, bias=False)))
            self.enc.append(_stage(coarse, coarse, options.layers[level]))
            if not options.enc_mode:
                width, below = rising[level : level + 2]
                up = spconv.SparseInverseConv3d(below, width, 2, f"level{level}", bias=False)
                self.up.append(_normed(up))
                self.dec.append(_stage(width + fine, width, options.layers[-1 - level]))
        last = falling[-1] if options.enc_mode else rising[0]
        if options.num_classes > 0:
            self.final = _submanifold(last, options.num_classes, 1, bias=True)

    def write(self, draft: Draft) -> list[int]:
        x = draft.input("feat", self.options.in_channels)
        skips = [draft.node("relu", _write_normed(draft, self.conv_input, x))]
        for down, stage in zip(self.down, self.enc, strict=True):
            x = draft.node("relu", _write_normed(draft, down, skips[-1]))
            skips.append(_write_stage(draft, stage, x))
        x = skips.pop()
        for up, stage, skip in list(zip(self.up, self.dec, skips, strict=False))[::-1]:
            x = draft.node("relu", _write_normed(draft, up, x, onto=skip))
            x = _write_stage(draft, stage, draft.node("concat", x, skip))
        if hasattr(self, "final"):
            x = draft.conv(self.final, x)
        return [
            draft.node("global_pool", x, reduction=Reduction.MEAN) if self.options.enc_mode else x
        ]

    def finish(self, made: Pass) -> Any:
        rows = made.outputs[0]
        if not self.options.enc_mode or len(rows) == len(ends := made.data["offset"]):
            return rows
        has_rows = ends.diff(prepend=ends.new_zeros(1)).to(rows.device) > 0
        return rows.new_zeros(len(ends), rows.shape[1]).index_put((has_rows,), rows)
