"""From a configuration to a model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torch import nn

from voxen.models import _options
from voxen.models._edits import layers_of
from voxen.models._model import Model
from voxen.models._segmentor import Segmentor
from voxen.models._spunet import SpUNet
from voxen.models._transformer import PointTransformer

BACKBONES: dict[str, tuple[Any, Any]] = {
    "PT-v3m1": (PointTransformer, _options.Base),
    "PT-v3m2": (PointTransformer, _options.Sonata),
    "PT-v3m3": (PointTransformer, _options.Utonia),
    "LitePT-v1": (PointTransformer, _options.LitePT),
    "SpUNet-v1m1": (SpUNet, _options.SpUNet),
}
_TYPES = {
    **BACKBONES,
    "LitePT": BACKBONES["LitePT-v1"],  # As its own repository calls it.
    "DefaultSegmentor": (Segmentor, _options.Segmentor),
    "DefaultSegmentorV2": (Segmentor, _options.SegmentorWithHead),
}


def build(config: Mapping[str, Any]) -> nn.Module:
    """The model of a Pointcept configuration, with the same state_dict, argument and result.

    Its "type" is "PT-v3m1", "PT-v3m2", "PT-v3m3", "LitePT-v1" or "SpUNet-v1m1"; or for inference
    and export, "DefaultSegmentor" or "DefaultSegmentorV2" around one of those. An option that Voxen
    lacks raises ValueError.
    """
    given = dict(config)
    name = given.pop("type", None)
    if name not in _TYPES:
        raise ValueError(f"the model's type is {name!r}; Voxen has {list(_TYPES)}")
    model, options = _TYPES[name]
    if "cls_mode" in given and "enc_mode" not in given:  # Its name in earlier configurations.
        given["enc_mode"] = given.pop("cls_mode")
    fields = {field.name: field for field in dataclasses.fields(options)}
    if unknown := sorted(given.keys() - fields.keys()):
        raise ValueError(f"{name} has no option {', '.join(unknown)}")
    for option, field in fields.items():
        if field.default is dataclasses.MISSING and option not in given:
            raise ValueError(f"{name} needs the option {option}")
    for option in _options.LACKING:
        if given.get(option):
            raise ValueError(f"Voxen's {name} lacks the option {option}; leave it out")
    if "backbone" in given:
        given["backbone"] = build(given["backbone"])
    built: Model = model(options(**given))
    built.layers_as_built = layers_of(built)
    return built
