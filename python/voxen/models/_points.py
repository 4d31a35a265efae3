"""Pointcept's dictionary of tensors, on the way in and out."""

import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from voxen._core.maps import Manager, Map

_INT32_MAX = 2**31 - 1


class Point(dict[str, Any]):
    """A dictionary whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def point_like(given: Mapping[str, Any], members: Mapping[str, Any]) -> Any:
    """Pointcept's code tests for its own class of points, so a result has that if it is loaded."""
    usual = getattr(sys.modules.get("pointcept.models.utils.structure"), "Point", Point)
    kind: Any = type(given) if hasattr(type(given), "__getattr__") else usual
    return kind(members)


def _require(data: Mapping[str, Any], *choices: tuple[str, ...]) -> None:
    if not any(all(key in data for key in keys) for keys in choices):
        wanted = ", or ".join(" and ".join(keys) for keys in choices)
        raise KeyError(f"the model's input needs {wanted}, but has {list(data)}")


def complete(data: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that has "grid_coord" and "batch"."""
    _require(data, ("feat",))
    _require(data, ("grid_coord",), ("coord", "grid_size"))
    _require(data, ("offset",), ("batch",))
    own, feat = dict(data), data["feat"]
    if "grid_coord" not in own:
        moved = own["coord"] - own["coord"].amin(0)
        own["grid_coord"] = moved.div(own["grid_size"], rounding_mode="trunc").int()
    if "batch" not in own:
        rows = torch.arange(len(feat), device=feat.device)
        own["batch"] = torch.bucketize(rows, own["offset"].to(feat.device), right=True)
    if own["grid_coord"].shape != (len(feat), 3) or own["batch"].shape != (len(feat),):
        raise ValueError(
            f"feat has {len(feat)} rows, but grid_coord and batch have the shapes "
            f"{list(own['grid_coord'].shape)} and {list(own['batch'].shape)}"
        )
    if own["grid_coord"].is_floating_point():
        raise TypeError(f"grid_coord is {own['grid_coord'].dtype}; it must hold integers")
    return own


def coordinates_of(data: Mapping[str, Any]) -> Tensor:
    """What int32 cannot hold stays out of any range."""
    joined = torch.cat([data["batch"][:, None], data["grid_coord"]], 1)
    return joined.long().clamp_(-1, _INT32_MAX).int()


def insert(data: dict[str, Any]) -> tuple[Manager, Map]:
    """The map of complete data, which gets its "offset" too."""
    manager, rows = Manager(3, data["feat"].device), len(data["feat"])
    if "offset" not in data:
        data["offset"] = data["batch"].bincount().cumsum(0)
    ends = data["offset"].tolist()
    if ends[-1:] != [rows]:
        raise ValueError(f"offset ends with {ends[-1:]}, but feat has {rows} rows")
    if ends != sorted(ends):
        raise ValueError("offset falls; it must hold the row at which each item ends")
    try:
        return manager, manager.insert_within(coordinates_of(data), [_INT32_MAX] * 4)
    except ValueError as error:
        raise ValueError(f"grid_coord or batch is negative or beyond int32 ({error})") from None
