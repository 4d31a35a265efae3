"""The settings of 2.1. Only a configuration's `kmap_mode` and `downsample_mode` change results."""

from __future__ import annotations

import enum
from typing import Any

from voxen._core.symbols import THREAD
from voxen.torchsparse import dialect
from voxen.torchsparse.shapes import Rule

_KMAP_MODES = ("hashmap_on_the_fly", "hashmap")
_DOWNSAMPLE_MODES = ("spconv", "minkowski")


class Dataflow(enum.Enum):
    ImplicitGEMM = 0
    GatherScatter = 1
    FetchOnDemand = 2
    CodedCSR = 3


class ConvMode(enum.Enum):
    mode0 = 0
    mode1 = 1
    mode2 = 2


class AttributeDict(dict[str, Any]):
    """A dictionary whose items are also its attributes."""

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def copy(self) -> AttributeDict:
        return AttributeDict(self)


_DEFAULT = AttributeDict(
    dataflow=Dataflow.ImplicitGEMM,
    ifsort=False,
    kmap_mode=_KMAP_MODES[0],
    downsample_mode=_DOWNSAMPLE_MODES[0],
    split_mask_num=1,
    split_mask_num_bwd=3,
    epsilon=0.0,
    mm_thresh=0,
    FOD_fusion=True,
)

_state = AttributeDict(
    config=None,
    allows_negative=False,
    conv_mode=ConvMode.mode0,
    kmap_mode=_KMAP_MODES[0],
    downsample_mode=_DOWNSAMPLE_MODES[0],
)


def _checked(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be {' or '.join(map(repr, choices))}")
    return value


def get_default_conv_config(conv_mode: Any = None, training: bool = False) -> AttributeDict:
    """As in TorchSparse, this is the default itself, and edits of it last."""
    return _DEFAULT


def get_global_conv_config() -> Any:
    return _state.config


def set_global_conv_config(conv_config: Any) -> None:
    for name, value in _DEFAULT.items():
        conv_config.setdefault(name, value)
    _state.config = conv_config


def clear_global_conv_config() -> None:
    _state.config = None


def get_allow_negative_coordinates() -> bool:
    return _state.allows_negative


def set_allow_negative_coordinates(allow_negative_coordinates: bool) -> None:
    _state.allows_negative = bool(allow_negative_coordinates)


# TorchSparse's layers read none of the next three settings for their results, and nor do ours.


def get_conv_mode() -> ConvMode:
    return _state.conv_mode


def set_conv_mode(conv_mode: int | ConvMode) -> None:
    _state.conv_mode = ConvMode(conv_mode)


def get_kmap_mode() -> str:
    return _state.kmap_mode


def set_kmap_mode(kmap_mode: str) -> None:
    _state.kmap_mode = _checked("kmap_mode", kmap_mode, _KMAP_MODES)


def get_downsample_mode() -> str:
    return _state.downsample_mode


def set_downsample_mode(downsample_mode: str) -> None:
    _state.downsample_mode = _checked("downsample_mode", downsample_mode, _DOWNSAMPLE_MODES)


def tune(model: Any, data_loader: Any, *args: Any, **kwargs: Any) -> None:
    """There is nothing to tune: the engine chooses its kernels."""


def _rule_of(config: Any) -> Rule:
    mode = config.get("kmap_mode", _KMAP_MODES[0])
    if mode == _KMAP_MODES[0]:
        return Rule.ON_THE_FLY
    _checked("kmap_mode", mode, _KMAP_MODES)
    mode = _checked("downsample_mode", config.get("downsample_mode", "spconv"), _DOWNSAMPLE_MODES)
    return Rule.MINKOWSKI if mode == "minkowski" else Rule.HASHMAP


def _global_settings() -> tuple[Rule, bool]:
    return _rule_of(_state["config"] or _DEFAULT), _state["allows_negative"]


def settings(config: Any) -> tuple[Rule, bool]:
    """The rule of a layer with this configuration, and whether it may make negative sites."""
    if dialect.is_legacy:
        return Rule.LEGACY, True
    recording = THREAD.recording
    found = _global_settings() if recording is None else recording.read(_global_settings)
    return found if config is None else (_rule_of(config), found[1])
