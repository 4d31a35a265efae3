"""Products of a COO matrix and a dense one. Only the dense one gets a gradient."""

from collections.abc import Sequence

from torch import Tensor

from voxen._core import functions
from voxen._core.functions import Reduction
from voxen._core.maps import PointMap
from voxen._core.runtime import eager
from voxen.minkowski.common import Operation


@eager
def _multiply(
    rows: Tensor, cols: Tensor, vals: Tensor | None, size: Sequence[int], mat: Tensor
) -> Tensor:
    if len(size) != 2 or mat.ndim != 2 or size[1] != len(mat):
        raise ValueError(f"a matrix of size {list(size)} cannot multiply mat, {list(mat.shape)}")
    point_map = PointMap.from_entries(
        size, rows, cols, None if vals is None else vals.to(mat.dtype)
    )
    return functions.quantize(mat, point_map, Reduction.MEAN if vals is None else Reduction.SUM)


def spmm(
    rows: Tensor,
    cols: Tensor,
    vals: Tensor,
    size: Sequence[int],
    mat: Tensor,
    is_sorted: bool = False,
    cuda_spmm_alg: int = 1,
) -> Tensor:
    """Entries may come in any order, and repeated ones add up."""
    return _multiply(rows, cols, vals, size, mat)


class MinkowskiSPMMFunction(Operation):
    @staticmethod
    def apply(
        rows: Tensor,
        cols: Tensor,
        vals: Tensor,
        size: Sequence[int],
        mat: Tensor,
        cuda_spmm_alg: int = 1,
    ) -> Tensor:
        return _multiply(rows, cols, vals, size, mat)


class MinkowskiSPMMAverageFunction(Operation):
    @staticmethod
    def apply(
        rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor, cuda_spmm_alg: int = 1
    ) -> Tensor:
        return _multiply(rows, cols, None, size, mat)
