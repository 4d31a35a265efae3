"""A backbone and its head as one graph, for inference and export. It computes no loss."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from voxen.models import _options
from voxen.models._draft import Draft, Variant
from voxen.models._model import Model, Pass


class Segmentor(Model):
    def __init__(self, options: _options.Segmentor) -> None:
        super().__init__()
        if isinstance(options, _options.SegmentorWithHead) and options.num_classes > 0:
            self.seg_head = nn.Linear(options.backbone_out_channels, options.num_classes)
        self.backbone = options.backbone
        if getattr(options, "freeze_backbone", False):
            self.backbone.requires_grad_(False)

    def variant_for(self, data: Mapping[str, Any], variant: Variant) -> Variant:
        chosen: Variant = self.backbone.variant_for(data, variant)
        return chosen

    def input(self, name: str, data: Mapping[str, Any], features: Tensor) -> Tensor:
        rows: Tensor = self.backbone.input(name, data, features)
        return rows

    def write(self, draft: Draft) -> list[int]:
        """An encoder's levels are joined on the finest."""
        levels, options = self.backbone.write(draft), self.backbone.options
        x = levels.pop() if options.enc_mode else levels[0]
        for level in reversed(range(len(levels) if options.enc_mode else 0)):
            fine = levels[level]
            x = draft.node("concat", fine, draft.unpool(x, options.stride[level], onto=fine))
        return [draft.linear(self.seg_head, x) if hasattr(self, "seg_head") else x]

    def finish(self, made: Pass) -> Any:
        return {"seg_logits": made.outputs[0]}
