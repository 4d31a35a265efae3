"""A table of a model's layers."""

from typing import Any

import torch
from torch import nn


def summary(model: nn.Module, summary_input: Any) -> tuple[int, int]:
    """Prints each layer's output shape, and returns the numbers of all and trainable parameters."""
    lines = [f"{'Layer':<44} {'Output':>20} {'Parameters':>12}"]

    def note(module: nn.Module, _: Any, output: Any) -> None:
        shape = str(list(getattr(output, "shape", ())))
        count = sum(parameter.numel() for parameter in module.parameters())
        lines.append(f"{type(module).__name__:<44} {shape:>20} {count:>12,}")

    leaves = [module for module in model.modules() if not any(True for _ in module.children())]
    hooks = [module.register_forward_hook(note) for module in leaves]
    try:
        with torch.no_grad():
            model(summary_input)
    finally:
        for hook in hooks:
            hook.remove()
    total = sum(parameter.numel() for parameter in model.parameters())
    trainable = sum(each.numel() for each in model.parameters() if each.requires_grad)
    print(*lines, f"{total:,} parameters, {trainable:,} of them trainable", sep="\n")
    return total, trainable
