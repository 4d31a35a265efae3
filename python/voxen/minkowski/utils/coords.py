"""Relating the rows of two tensors."""

from torch import Tensor

from voxen.minkowski.sparse_tensor import SparseTensor


def get_coords_map(x: SparseTensor, y: SparseTensor) -> tuple[Tensor, Tensor]:
    """Rows of `x`, and the row of each one's cell in the coarser `y`."""
    x._check_manager(y)
    return x.coordinate_manager.stride_map(x.coordinate_map_key, y.coordinate_map_key)
