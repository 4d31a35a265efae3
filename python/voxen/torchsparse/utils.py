"""The names of torchsparse.utils and of its modules."""

from voxen.torchsparse.axes import make_divisible, make_ntuple, make_tensor
from voxen.torchsparse.loading import ravel_hash, sparse_collate, sparse_collate_fn, sparse_quantize
from voxen.torchsparse.tensor import to_dense

__all__ = [
    "make_divisible",
    "make_ntuple",
    "make_tensor",
    "ravel_hash",
    "sparse_collate",
    "sparse_collate_fn",
    "sparse_quantize",
    "to_dense",
]
