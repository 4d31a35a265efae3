"""Changes of a tensor's sites."""

from voxen._core.runtime import eager
from voxen.spconv.core import SparseConvTensor, check_sparse
from voxen.spconv.modules import SparseModule


class RemoveDuplicate(SparseModule):
    """Keeps the first row of each site."""

    @eager
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        duplicates = check_sparse(x).map.duplicates
        return x if duplicates is None else x.select_by_index(duplicates.indices("unique"))
