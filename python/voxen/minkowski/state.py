"""Settings of the whole process, and facts about it."""

import platform

import torch

from voxen import _engine
from voxen._core.runtime import CPU, context_for
from voxen.minkowski.enums import (
    CoordinateMapType,
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    SparseTensorOperationMode,
)
from voxen.minkowski.manager import CoordinateManager


class _Settings:
    mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
    manager: CoordinateManager | None = None


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    """Says whether a tensor that is built without a manager gets a new one or the global one."""
    _Settings.mode = SparseTensorOperationMode(operation_mode)


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    return _Settings.mode


def global_coordinate_manager() -> CoordinateManager | None:
    return _Settings.manager


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    _Settings.manager = coordinate_manager


def clear_global_coordinate_manager() -> None:
    _Settings.manager = None


def default_manager(dimension: int, algorithm: MinkowskiAlgorithm | None) -> CoordinateManager:
    shares = _Settings.mode is SparseTensorOperationMode.SHARE_COORDINATE_MANAGER
    if shares and _Settings.manager is not None:
        return _Settings.manager
    manager = CoordinateManager(dimension, minkowski_algorithm=algorithm)
    if shares:
        _Settings.manager = manager
    return manager


def set_gpu_allocator(backend: GPUMemoryAllocatorType) -> None:
    """Only checks its argument: memory always comes from PyTorch."""
    GPUMemoryAllocatorType(backend)


set_memory_manager_backend = set_gpu_allocator


def set_coordinate_map_type(coordinate_map_type: CoordinateMapType) -> None:
    """Only checks its argument: maps live where their coordinates do."""
    CoordinateMapType(coordinate_map_type)


def is_cuda_available() -> bool:
    """Whether this build has GPU code and PyTorch has a GPU."""
    return _engine.cuda_version > 0 and torch.cuda.is_available()


def cuda_version() -> int:
    """The toolkit that built the GPU code, such as 12090, or -1."""
    return _engine.cuda_version


cudart_version = cuda_version


def get_gpu_memory_info() -> tuple[int, int]:
    """The free and the total bytes of the current GPU."""
    return torch.cuda.mem_get_info() if is_cuda_available() else (0, 0)


def print_diagnostics() -> None:
    print(f"Voxen {_engine.version}, built with CUDA {cuda_version()}")
    print(f"PyTorch {torch.__version__}, Python {platform.python_version()}, {platform.platform()}")
    for device in [CPU, *(torch.device("cuda", i) for i in range(torch.cuda.device_count()))]:
        try:
            print(_engine.context_description(context_for(device)))
        except RuntimeError as error:
            print(f"{device}: {error}")
