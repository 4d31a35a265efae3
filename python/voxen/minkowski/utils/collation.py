"""From lists of clouds to batches."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxen._core.maps import as_int32
from voxen.minkowski.utils.quantization import as_tensor


def batched_coordinates(
    coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> Tensor:
    """Joins clouds [points, D], with each one's position in the list as the first column.

    Values are rounded down if `dtype` is an integer type. The default device is the first cloud's.
    """
    if not isinstance(coords, Sequence) or len(coords) == 0:
        raise ValueError("coords must be a list with at least one cloud")
    clouds = [as_tensor(cloud, "each cloud") for cloud in coords]
    if any(cloud.ndim != 2 or cloud.shape[1] != clouds[0].shape[1] for cloud in clouds):
        shapes = [list(cloud.shape) for cloud in clouds]
        raise ValueError(f"the clouds have the shapes {shapes}; each must be [points, D] for one D")
    device = clouds[0].device if device is None else device
    parts = []
    for index, cloud in enumerate(clouds):
        values = cloud if dtype.is_floating_point else as_int32(cloud, "coordinates")
        parts.append(torch.nn.functional.pad(values.to(device, dtype), (1, 0), value=index))
    return torch.cat(parts)


def _joined(items: Sequence[Any], name: str) -> Tensor:
    return torch.cat([torch.atleast_1d(as_tensor(item, name)) for item in items])


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    """The batched coordinates, the joined features, and the joined labels if there are any.

    `dtype` and `device` apply to the coordinates. Labels that are not arrays stay a list.
    """
    coordinates = batched_coordinates(coords, dtype, device)
    points, rows = [len(cloud) for cloud in coords], [len(item) for item in feats]
    if points != rows:
        raise ValueError(f"the clouds have {points} points, but their features {rows} rows")
    features = _joined(feats, "each of feats")
    if labels is None:
        return coordinates, features
    if all(getattr(label, "ndim", 0) > 0 or isinstance(label, Tensor) for label in labels):
        return coordinates, features, _joined(labels, "each of labels")
    return coordinates, features, list(labels)


def batch_sparse_collate(
    data: Sequence[Sequence[Any]], dtype: torch.dtype = torch.int32, device: Any = None
) -> tuple[Any, ...]:
    """A DataLoader's collate_fn for items (coordinates, features[, labels])."""
    columns: list[Any] = list(zip(*data, strict=True))
    return sparse_collate(columns[0], columns[1], (columns[2:] or [None])[0], dtype, device)


class SparseCollation:
    """As batch_sparse_collate, without the items from the first that exceeds a positive limit."""

    def __init__(
        self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None
    ) -> None:
        self.limit_numpoints = limit_numpoints
        self.dtype = dtype
        self.device = device

    def __call__(self, list_data: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        total, kept = 0, len(list_data)
        for index, item in enumerate(list_data):
            total += len(item[0])
            if 0 < self.limit_numpoints < total:
                kept = index
                break
        if kept == 0:
            raise ValueError(f"no cloud fits limit_numpoints ({self.limit_numpoints}); raise it")
        if kept < len(list_data):
            logging.getLogger(__name__).warning(
                "limit_numpoints keeps %d of a batch's %d clouds", kept, len(list_data)
            )
        return batch_sparse_collate(list_data[:kept], self.dtype, self.device)
