"""Local and global pooling."""

from typing import Any

import torch

from voxen._core import functions
from voxen._core.functions import Reduction
from voxen._core.maps import PointMap
from voxen._core.runtime import eager
from voxen.minkowski.common import MinkowskiModuleBase, Operation, PerAxis
from voxen.minkowski.convolution import relate_keys
from voxen.minkowski.enums import PoolingMode
from voxen.minkowski.kernels import KernelGenerator, generator_for
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager
from voxen.minkowski.sparse_tensor import SparseTensor, check_sparse, output_map
from voxen.minkowski.tensor import Tensor

# The pooling modes repeat these three.
_REDUCTIONS = (Reduction.SUM, Reduction.MEAN, Reduction.MAX)


def _reduction_of(mode: PoolingMode) -> Reduction:
    return _REDUCTIONS[PoolingMode(mode) % len(_REDUCTIONS)]


class MinkowskiLocalPoolingFunction(Operation):
    _transposed = False

    @classmethod
    @eager
    def apply(
        cls,
        input_features: torch.Tensor,
        pooling_mode: PoolingMode,
        kernel_generator: KernelGenerator,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None,
        coordinate_manager: CoordinateManager,
    ) -> torch.Tensor:
        window = kernel_generator._window(cls._transposed, kernel_generator.expand_coordinates)
        kernel_map = relate_keys(
            window, in_coordinate_map_key, out_coordinate_map_key, coordinate_manager
        )
        reduction = Reduction.SUM if cls._transposed else _reduction_of(pooling_mode)
        return functions.pool(
            input_features, kernel_map, reduction, kernel_generator._pools_by_cell()
        )


class MinkowskiLocalPoolingTransposeFunction(MinkowskiLocalPoolingFunction):
    _transposed = True


class MinkowskiPoolingBase(MinkowskiModuleBase):
    """Reduces the inputs that are present in a window, or, if size equals stride, in a cell."""

    pooling_mode = PoolingMode.LOCAL_AVG_POOLING
    is_transpose = False
    expand_coordinates = False

    def __init__(
        self,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_generator = generator_for(
            kernel_generator,
            dimension,
            kernel_size=kernel_size,
            stride=stride,
            dilation=dilation,
            expand_coordinates=self.expand_coordinates,
        )
        self.dimension = self.kernel_generator.dimension

    def _reduction(self) -> Reduction:
        return _reduction_of(self.pooling_mode)

    @eager
    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        source, shape = check_sparse(input), self.kernel_generator
        window = shape._window(self.is_transpose, self.expand_coordinates)
        kernel_map, target = input._manager._relate(source, output_map(input, coordinates), window)
        features = functions.pool(input._F, kernel_map, self._reduction(), shape._pools_by_cell())
        return input._moved(features, target)

    def extra_repr(self) -> str:
        return self.kernel_generator._describe()


class MinkowskiAvgPooling(MinkowskiPoolingBase):
    pass


class MinkowskiSumPooling(MinkowskiPoolingBase):
    pooling_mode = PoolingMode.LOCAL_SUM_POOLING


class MinkowskiMaxPooling(MinkowskiPoolingBase):
    pooling_mode = PoolingMode.LOCAL_MAX_POOLING


class MinkowskiPoolingTranspose(MinkowskiPoolingBase):
    """Each output is the sum of the inputs whose window covers it."""

    is_transpose = True

    def __init__(
        self,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        self.expand_coordinates = expand_coordinates
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)

    def _reduction(self) -> Reduction:
        return Reduction.SUM


class MinkowskiAvgUnpooling(MinkowskiPoolingBase):
    """From version 0.4: each output is the mean of the inputs whose window covers it."""

    is_transpose = True


class MinkowskiGlobalPoolingFunction(Operation):
    @staticmethod
    @eager
    def apply(
        input_features: torch.Tensor,
        pooling_mode: PoolingMode,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None,
        coordinate_manager: CoordinateManager,
    ) -> torch.Tensor:
        origin, items = coordinate_manager._batches(coordinate_manager._find(in_coordinate_map_key))
        if out_coordinate_map_key is not None and not out_coordinate_map_key.is_key_set():
            out_coordinate_map_key._bind(origin)
        return functions.quantize(input_features, items, _reduction_of(pooling_mode))


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """One row for each batch index that occurs, ascending. The mode names the reduction."""

    pooling_mode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX

    def __init__(
        self,
        mode: PoolingMode | None = None,
        *,
        dimension: int | None = None,
        average: bool = True,
    ) -> None:
        super().__init__()
        if mode is not None:
            self.pooling_mode = PoolingMode(mode)
        elif not average:
            self.pooling_mode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX

    @eager
    def forward(self, input: Tensor, coordinates: Any = None) -> SparseTensor:
        if not isinstance(input, Tensor):
            check_sparse(input)
        origin, items = input._manager._batches(input._key._target)
        features = functions.quantize(input._F, items, _reduction_of(self.pooling_mode))
        return SparseTensor._on(features, input._manager, origin)

    def extra_repr(self) -> str:
        return f"mode={self.pooling_mode.name}"


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    pooling_mode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    pooling_mode = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX


class MinkowskiDirectMaxPoolingFunction(Operation):
    @staticmethod
    @eager
    def apply(
        in_map: torch.Tensor,
        out_map: torch.Tensor,
        in_feat: torch.Tensor,
        out_nrows: int,
        is_sorted: bool = False,
    ) -> torch.Tensor:
        """Row r of the result is the maximum of in_feat[in_map[out_map == r]]."""
        point_map = PointMap.from_entries((int(out_nrows), len(in_feat)), out_map, in_map)
        return functions.quantize(in_feat, point_map, Reduction.MAX)
