"""MinkowskiEngine's enumerations."""

from enum import Enum, IntEnum


class SparseTensorQuantizationMode(Enum):
    RANDOM_SUBSAMPLE = 0  # Keeps the first duplicate.
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


class SparseTensorOperationMode(Enum):
    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class RegionType(IntEnum):
    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2
    HYBRID = 3  # This and the next two are spellings of version 0.4.
    HYPERCUBE = 0
    HYPERCROSS = 1


class BroadcastMode(IntEnum):
    ELEMENTWISE_ADDITON = 0
    ELEMENTWISE_MULTIPLICATION = 1


class PoolingMode(IntEnum):
    LOCAL_SUM_POOLING = 0
    LOCAL_AVG_POOLING = 1
    LOCAL_MAX_POOLING = 2
    GLOBAL_SUM_POOLING_DEFAULT = 3
    GLOBAL_AVG_POOLING_DEFAULT = 4
    GLOBAL_MAX_POOLING_DEFAULT = 5
    GLOBAL_SUM_POOLING_KERNEL = 6
    GLOBAL_AVG_POOLING_KERNEL = 7
    GLOBAL_MAX_POOLING_KERNEL = 8
    GLOBAL_SUM_POOLING_PYTORCH_INDEX = 9
    GLOBAL_AVG_POOLING_PYTORCH_INDEX = 10
    GLOBAL_MAX_POOLING_PYTORCH_INDEX = 11


# These four are accepted, and change nothing.


class MinkowskiAlgorithm(IntEnum):
    DEFAULT = 0
    MEMORY_EFFICIENT = 1
    SPEED_OPTIMIZED = 2


class CoordinateMapType(IntEnum):
    CPU = 0
    CUDA = 1


class GPUMemoryAllocatorType(IntEnum):
    PYTORCH = 0
    CUDA = 1


class ConvolutionMode(IntEnum):
    DEFAULT = 0
    DIRECT_GEMM = 1
    COPY_GEMM = 2
