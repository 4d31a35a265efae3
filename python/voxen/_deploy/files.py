"""voxen.export and voxen.load."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from voxen._core.graph import Graph, Node
from voxen._core.runtime import CPU, context_for
from voxen._deploy import info
from voxen._deploy.exported import Exported, trace_for_file
from voxen._deploy.network import Network
from voxen._deploy.ports import Port
from voxen._graph import twins
from voxen._graph.program import is_graph
from voxen.minkowski.convolution import MinkowskiConvolutionBase
from voxen.minkowski.manager import CoordinateManager
from voxen.minkowski.sparse_tensor import SparseTensor

Path = str | os.PathLike[str]


def _file_functions() -> Any:
    try:
        from voxen import _files
    except ImportError as error:
        raise ImportError(
            "this build of Voxen has no model files; install the wheel, or build it with the "
            "development packages of Jansson, LZF, libpng and zlib"
        ) from error
    return _files


def _guess_example(model: nn.Module) -> SparseTensor:
    first = next((m for m in model.modules() if isinstance(m, MinkowskiConvolutionBase)), None)
    if first is None:
        raise ValueError("give an example: the model has no MinkowskiConvolution to tell its input")
    features = first.kernel.new_zeros((1, first.in_channels))
    coordinates = torch.zeros((1, 1 + first.dimension), dtype=torch.int32)
    return SparseTensor(
        features, coordinates, coordinate_manager=CoordinateManager(first.dimension)
    )


def _warn_of_wrappers(model: nn.Module) -> None:
    """They may only be watching, so they are no error."""
    has_own_call = not type(model).__call__.__module__.startswith(("torch.", "voxen."))
    if has_own_call or model._forward_pre_hooks or model._forward_hooks:
        warnings.warn(
            f"the model file holds forward() alone, and lacks what {type(model).__name__}'s "
            f"{'__call__() does' if has_own_call else 'hooks do'}; move that work into forward()",
            stacklevel=4,
        )


def _trace(model: nn.Module, example: Any) -> Exported:
    _warn_of_wrappers(model)
    if is_graph(model):
        ports = (model.inputs, model.outputs) if isinstance(model, Network) else ()
        return Exported(model.program_for_file(example), *ports)
    example = _guess_example(model) if example is None else example
    return trace_for_file(model, example if type(example) is tuple else (example,))


def export(
    model: nn.Module,
    path: Path,
    example: Any = None,
    *,
    voxel_size: float | None = None,
    features: Sequence[str | Mapping[str, Any]] = (),
    classes: Sequence[str | Mapping[str, Any]] = (),
    ignored_codes: Sequence[int] = (),
    label_field: str | None = None,
    training: str | None = None,
    data: Mapping[str, Any] | None = None,
    from_lowest: bool | None = None,
    grid: Mapping[str, Any] | None = None,
) -> None:
    """Writes the model, as it is in eval mode, to a model file, or raises TraceError.

    `example` is its argument, or a tuple of them. Without one, it takes a SparseTensor that suits
    its first convolution. docs/deployment.md describes the other keywords.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if from_lowest is None:
        from_lowest = getattr(model, "counts_from_lowest_voxel", False)
    packed = info.pack(
        from_lowest, voxel_size, features, classes, ignored_codes, label_field, training, data, grid
    )
    program, inputs, outputs = _trace(twins.original(model), example)
    if grid is not None and inputs:
        info.check_grid(grid, inputs[0].spatial_shape)
    ports = ([port.packed() for port in each] for each in (inputs, outputs))
    _file_functions().model_write(
        program.context, program.net, os.fsencode(path), (*packed, *ports)
    )


def load(path: Path, device: Any = CPU) -> Network:
    """A model file as a module in eval mode. No code in the file is run: it holds none."""
    dims, nodes, outputs, parameters, values, packed = _file_functions().model_read(
        context_for(CPU), os.fsencode(path)
    )
    tensors = {
        name: nn.Parameter(value.view(shape)) if trainable else value.view(shape)
        for (name, shape, trainable, _), value in zip(parameters, values, strict=True)
    }
    graph = Graph(dims, [Node.unpacked(*node) for node in nodes], outputs)
    ports = (tuple(Port.unpacked(*port) for port in each) for each in packed[-2:])
    return Network(graph, tensors, info.unpack(packed[:-2]), *ports).to(device).eval()
