"""The names of torchsparse.nn.utils."""

from voxen.torchsparse.axes import get_kernel_offsets
from voxen.torchsparse.rows import fapply

__all__ = ["fapply", "get_kernel_offsets"]
