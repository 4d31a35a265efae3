"""Quantizing and collating. Both are safe in a data loader's workers."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from voxen.torchsparse import dialect
from voxen.torchsparse.tensor import SparseTensor


def ravel_hash(x: Any) -> Any:
    """Each row's index within the rows' bounding box."""
    cells = np.asarray(x, np.int64)
    cells = cells - cells.min(0)
    return np.ravel_multi_index(tuple(cells.T), cells.max(0) + 1).astype(np.uint64)


def sparse_quantize(
    coords: Any, voxel_size: Any = 1, *, return_index: bool = False, return_inverse: bool = False
) -> Any:
    """The sorted voxels of [N, 3] points, each one's first point, and each point's voxel."""
    scaled = np.floor(np.asarray(coords) / np.broadcast_to(voxel_size, 3))
    if not (np.abs(scaled) < 2**31).all():
        raise ValueError("coords / voxel_size must be finite and within int32")
    cells = scaled.astype(np.int32)
    keys = ravel_hash(cells) if len(cells) else cells[:, 0]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    voxels = cells[first]
    if dialect.is_legacy and not dialect.is_unshifted and len(voxels) and voxels.min(0).any():
        warnings.warn(
            "as in the release 1.4.0, sparse_quantize() moves the voxels' least corner to the "
            "origin; for a later build, such as OpenPCSeg's, set VOXEN_TORCHSPARSE=1.4-unshifted",
            stacklevel=2,
        )
        voxels -= voxels.min(0)
    extras = [first] * return_index + [inverse] * return_inverse
    return [voxels, *extras] if extras else voxels


def sparse_collate(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """One tensor of items whose coordinates have three columns."""
    strides = {tuple(each.stride) for each in inputs}
    if len(strides) != 1:
        raise ValueError(f"the items must have one stride, but have {sorted(strides)}")
    coords = []
    for index, item in enumerate(inputs):
        sites = torch.as_tensor(item.coords)
        batch = torch.full((len(sites), 1), index, dtype=torch.int32, device=sites.device)
        coords.append(torch.cat([sites, batch] if dialect.is_legacy else [batch, sites], 1))
    feats = torch.cat([torch.as_tensor(item.feats) for item in inputs])
    return SparseTensor(feats, torch.cat(coords), inputs[0].stride)


def _collated(values: list[Any]) -> Any:
    if isinstance(values[0], (np.ndarray, torch.Tensor)):
        return torch.stack([torch.as_tensor(each) for each in values])
    is_sparse = isinstance(values[0], SparseTensor)
    return sparse_collate(values) if is_sparse else sparse_collate_fn(values)


def sparse_collate_fn(inputs: list[Any]) -> Any:
    """Collates dictionaries key by key. Anything else stays a list."""
    if not isinstance(inputs[0], dict):
        return inputs
    return {key: _collated([item[key] for item in inputs]) for key in inputs[0]}
