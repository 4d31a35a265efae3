"""Reading the weights that earlier versions of spconv saved."""

import threading
from typing import Any

from torch import Tensor

from voxen.spconv import constants

CURRENT = "KRSC"  # K stands for the output channels, C for the input's, and RS for the window.

_latest = threading.local()


def _shapes(layer: Any) -> dict[str, tuple[int, ...]]:
    size, inputs, outputs = layer.kernel_size, layer.in_channels, layer.out_channels
    return {
        CURRENT: (outputs, *size, inputs),
        "RSCK": (*size, inputs, outputs),
        "RSKC": (*size, outputs, inputs),
    }


def _layout_of(layer: Any, weight: Tensor, name: str, load: object) -> str:
    fitting = [layout for layout, shape in _shapes(layer).items() if shape == weight.shape]
    if len(fitting) == 1:
        _latest.seen = load, fitting[0]
    seen_in, seen = getattr(_latest, "seen", (None, None))
    for layout in (constants.SAVED_WEIGHT_LAYOUT, seen if seen_in is load else None, CURRENT):
        if layout in fitting:
            return str(layout)
    if fitting and not layer.conv1x1:
        raise ValueError(
            f"{name} has the shape {list(weight.shape)}, which does not tell its layout; set "
            "SPCONV_SAVED_WEIGHT_LAYOUT to RSCK for spconv 1, or to RSKC for 2.0 and 2.1"
        )
    return fitting[0] if fitting else CURRENT


def converted(layer: Any, weight: Tensor, name: str, load: object) -> Tensor:
    """The weight as [out, *size, in].

    Where a shape fits several layouts, that of an earlier layer in the same `load` is taken.
    """
    layout = _layout_of(layer, weight, name, load)
    if layout == CURRENT:
        return weight
    if layer.conv1x1:  # Every version reads these elements in the same order.
        return weight.reshape(_shapes(layer)[CURRENT])
    return weight.movedim(-1 if layout == "RSCK" else -2, 0).contiguous()
