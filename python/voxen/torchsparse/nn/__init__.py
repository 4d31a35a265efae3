"""The names of torchsparse.nn."""

from voxen.torchsparse.absent import refusal_for
from voxen.torchsparse.bev import ToBEVHeightCompression, ToDenseBEVConvolution
from voxen.torchsparse.conv import Conv3d
from voxen.torchsparse.items import GlobalAvgPool, GlobalMaxPool, GroupNorm
from voxen.torchsparse.nn import functional, utils
from voxen.torchsparse.operators import SparseCrop
from voxen.torchsparse.rows import BatchNorm, InstanceNorm, LeakyReLU, ReLU, SiLU

__all__ = [
    "BatchNorm",
    "Conv3d",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "InstanceNorm",
    "LeakyReLU",
    "ReLU",
    "SiLU",
    "SparseCrop",
    "ToBEVHeightCompression",
    "ToDenseBEVConvolution",
    "functional",
    "utils",
]

__getattr__ = refusal_for("torchsparse.nn")
