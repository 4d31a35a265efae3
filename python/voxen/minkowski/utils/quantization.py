"""From points to voxels, before batching. On the CPU this is safe in forked workers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxen import _engine
from voxen._core.maps import MAX_DIMS, Manager, PointMap, as_int32
from voxen._core.runtime import eager
from voxen.minkowski.common import PerAxis

FNV_OFFSET = 14695981039346656037
FNV_PRIME = 1099511628211


def as_tensor(values: Any, name: str) -> Tensor:
    """Shares an array's memory where PyTorch can."""
    if isinstance(values, Tensor):
        return values
    if not isinstance(values, np.ndarray):
        raise TypeError(
            f"{name} must be a NumPy array or a torch.Tensor, not {type(values).__name__}"
        )
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind == "u" and dtype.itemsize > 1:
        dtype = np.dtype(np.int64)
    return torch.from_numpy(np.require(values, dtype, ["C", "W"]))


def _check_matrix(values: Any, name: str) -> None:
    if values.ndim != 2:
        raise ValueError(f"{name} has the shape {list(values.shape)}, expected [points, axes]")


def fnv_hash_vec(arr: Any) -> Any:
    """The 64-bit FNV-1 hash of each row, with a whole element for each round."""
    _check_matrix(arr, "arr")
    hashes = np.full(len(arr), FNV_OFFSET, np.uint64)
    for column in np.asarray(arr).astype(np.int64).view(np.uint64).T:
        hashes = hashes * np.uint64(FNV_PRIME) ^ column
    return hashes


def ravel_hash_vec(arr: Any) -> Any:
    """The row-major index of each row in the bounding box of all."""
    _check_matrix(arr, "arr")
    indices = np.zeros(len(arr), np.uint64)
    for column in np.asarray(arr).astype(np.int64).T if len(arr) else ():
        shifted = (column - column.min()).astype(np.uint64)
        indices = indices * (shifted.max() + np.uint64(1)) + shifted
    return indices


def _group(cells: Tensor) -> PointMap:
    """Links equal rows of int32 [points, columns], in order of first occurrence."""
    _check_matrix(cells, "coordinates")
    if not 1 <= cells.shape[1] <= 1 + MAX_DIMS:
        raise ValueError(f"coordinates has {cells.shape[1]} columns; use 1 to {1 + MAX_DIMS}")
    cells = as_int32(cells, "coordinates")
    if cells.shape[1] <= MAX_DIMS:
        cells = torch.nn.functional.pad(cells, (1, 0))  # A batch index.
    dims = cells.shape[1] - 1
    return Manager(dims, cells.device).insert(cells, [1] * dims)[1]


def _agree(links: PointMap, labels: Tensor, ignore_label: int) -> Tensor:
    if labels.numel() != links.points:
        raise ValueError(f"labels has {labels.numel()} values for {links.points} points")
    if not -(2**31) <= ignore_label < 2**31:
        raise ValueError(f"ignore_label is {ignore_label}, which is beyond int32")
    given = as_int32(labels, "labels").reshape(-1, 1)
    agreed = given.new_empty((links.voxels, 1))
    _engine.quantize_labels(links.context, links.handle, agreed, given, int(ignore_label))
    return agreed.flatten()


@eager
def unique_coordinate_map(coordinates: Tensor, tensor_stride: PerAxis = 1) -> tuple[Tensor, Tensor]:
    """The first row of each distinct coordinate, and which of those each row equals."""
    links = _group(as_tensor(coordinates, "coordinates"))
    return links.indices("unique"), links.indices("inverse")


def quantize(coords: Any) -> tuple[Any, Any]:
    """As unique_coordinate_map(), but an array gives int32 arrays."""
    unique, inverse = unique_coordinate_map(coords)
    if isinstance(coords, Tensor):
        return unique, inverse
    return unique.int().numpy(), inverse.int().numpy()


@eager
def quantize_label(coords: Any, labels: Any, ignore_label: int) -> tuple[Any, Any, Any]:
    """As quantize(), and the label that each voxel's points share, or else `ignore_label`."""
    cells = as_tensor(coords, "coords")
    links = _group(cells)
    agreed = _agree(links, as_tensor(labels, "labels").to(cells.device), ignore_label)
    unique, inverse = links.indices("unique"), links.indices("inverse")
    if isinstance(coords, Tensor):
        return unique, inverse, agreed
    return unique.int().numpy(), inverse.int().numpy(), agreed.numpy()


def _cells(points: Tensor, size: Any) -> Tensor:
    _check_matrix(points, "coordinates")
    if size is None:
        return as_int32(points, "coordinates")
    if not points.is_floating_point():
        points = points.double()
    # A tensor, since on a GPU a division by a number is a multiplication by its inverse.
    sizes = torch.as_tensor(size, dtype=points.dtype).to(points.device).flatten()
    if len(sizes) not in (1, points.shape[1]) or not bool((sizes > 0).all()):
        raise ValueError(
            f"quantization_size is {size}; give one positive size, or one for each of the "
            f"{points.shape[1]} columns"
        )
    return as_int32(points.detach() / sizes, "coordinates / quantization_size")


def _rows_of(features: Any, rows: Tensor, count: int) -> Any:
    if len(features) != count:
        raise ValueError(f"features has {len(features)} rows for {count} points")
    if isinstance(features, Tensor):
        return features[rows.to(features.device)]
    return np.asarray(features)[rows.cpu().numpy()]


@eager
def sparse_quantize(
    coordinates: Any = None,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
    *,
    coords: Any = None,
    feats: Any = None,
) -> Any:
    """Keeps the first point of each voxel, floor(coordinates / quantization_size).

    Returns those of (coordinates, features, labels, index, inverse) that were given or asked for,
    and a single one without a tuple. A voxel whose points disagree gets `ignore_label`. Features
    keep their container. The rest are arrays if the input is an array with labels, else tensors.
    """
    coordinates = coords if coordinates is None else coordinates
    features = feats if features is None else features
    points = as_tensor(coordinates, "coordinates")
    cells = _cells(
        points if torch.device(device).type == "cpu" else points.to(device), quantization_size
    )
    links = _group(cells)
    maps = [links.indices("unique"), *([links.indices("inverse")] if return_inverse else [])]
    as_arrays = labels is not None and not isinstance(coordinates, Tensor)

    def deliver(values: Tensor) -> Any:
        return values.int().cpu().numpy() if as_arrays else values

    results = []
    if not return_maps_only:
        results.append(deliver(cells[maps[0]]))
        if features is not None:
            results.append(_rows_of(features, maps[0], len(points)))
        if labels is not None:
            given = as_tensor(labels, "labels").to(cells.device)
            results.append(deliver(_agree(links, given, ignore_label)))
    results += [deliver(each) for each in (maps if return_index or return_maps_only else maps[1:])]
    return results[0] if len(results) == 1 else tuple(results)
