"""The names of torchsparse.nn.functional."""

from voxen.torchsparse import config as conv_config
from voxen.torchsparse import resampling as _resampling
from voxen.torchsparse.absent import refusal_for
from voxen.torchsparse.config import (
    ConvMode,
    Dataflow,
    get_conv_mode,
    get_downsample_mode,
    get_kmap_mode,
    set_conv_mode,
    set_downsample_mode,
    set_kmap_mode,
)
from voxen.torchsparse.conv import conv3d
from voxen.torchsparse.hashing import sphash, sphashquery
from voxen.torchsparse.items import global_avg_pool, global_max_pool
from voxen.torchsparse.operators import spcrop
from voxen.torchsparse.points import calc_ti_weights, spcount, spdevoxelize, spvoxelize
from voxen.torchsparse.resampling import spdownsample, spupsample_generative
from voxen.torchsparse.rows import leaky_relu, relu, silu

__all__ = [
    "ConvMode",
    "Dataflow",
    "calc_ti_weights",
    "conv3d",
    "conv_config",
    "get_conv_mode",
    "get_downsample_mode",
    "get_kmap_mode",
    "global_avg_pool",
    "global_max_pool",
    "leaky_relu",
    "relu",
    "set_conv_mode",
    "set_downsample_mode",
    "set_kmap_mode",
    "silu",
    "spcount",
    "spcrop",
    "spdevoxelize",
    "spdownsample",
    "sphash",
    "sphashquery",
    "spupsample_generative",
    "spvoxelize",
]

_resampling.functional_names = globals()
__getattr__ = refusal_for("torchsparse.nn.functional")
