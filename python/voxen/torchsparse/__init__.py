"""TorchSparse's interface, in the dialect of 2.1 or of 1.4; see docs/torchsparse.md."""

from voxen.torchsparse import backend, backends, dialect, nn, tensor, tracing, utils
from voxen.torchsparse.config import tune
from voxen.torchsparse.operators import cat, generative_add
from voxen.torchsparse.tensor import PointTensor, SparseTensor

__all__ = [
    "PointTensor",
    "SparseTensor",
    "backend",
    "backends",
    "cat",
    "dialect",
    "generative_add",
    "nn",
    "tensor",
    "tracing",
    "tune",
    "utils",
]
__version__ = "1.4.0" if dialect.is_legacy else "2.1.0"
