"""A transformer's outputs as Pointcept's points, with its rows in its order on every level."""

from typing import Any

import torch
from torch import Tensor

from voxen import ops
from voxen._core.maps import Placement
from voxen.models._model import Pass
from voxen.models._options import Transformer
from voxen.models._points import coordinates_of, point_like

_AVERAGED = "coord", "origin_coord", "color"
_COPIED = "condition", "context", "name", "split"


def _pooled(fine: dict[str, Any], inverse: Tensor, rows: int, stride: int) -> dict[str, Any]:
    """All but the features of the next coarser level."""
    coarse = {name: fine[name] for name in _COPIED if name in fine}
    for name in fine.keys() & _AVERAGED:
        coarse[name] = ops.scatter_reduce(fine[name], inverse, "mean", rows)
    for name, cells in ("batch", fine["batch"]), ("grid_coord", fine["grid_coord"] // stride):
        coarse[name] = cells.new_empty((rows, *cells.shape[1:])).index_put_((inverse,), cells)
    if "grid_size" in fine:
        coarse["grid_size"] = fine["grid_size"] * stride
    coarse["idx_ptr"] = torch.nn.functional.pad(inverse.bincount().cumsum(0), (1, 0))
    return coarse | {"offset": coarse["batch"].bincount().cumsum(0), "pooling_inverse": inverse}


def _coarser_levels(options: Transformer, made: Pass) -> list[dict[str, Any]]:
    levels, scale = [made.data], 1
    keys = coordinates_of(made.data)
    if options.inherits_codes:
        keys = ops.curve_codes(keys, options.orders[0])
    for index, stride in enumerate(options.stride, 1):
        scale *= stride
        if options.inherits_codes:
            keys, inverse = (keys // stride**3).unique(return_inverse=True)
        else:
            keys = torch.cat([keys[:, :1], keys[:, 1:] // stride], 1)
            keys, inverse = keys.unique(dim=0, return_inverse=True)
        level = _pooled(levels[-1], inverse, len(keys), stride)
        sites = coordinates_of(level | {"grid_coord": level["grid_coord"] * scale})
        rows = made.map_of(index).locate(sites, Placement.EXACTLY).indices("inverse")
        levels.append(level | {"feat": made.outputs[index][rows]})
    return levels[1:]


def linked_points(options: Transformer, made: Pass) -> Any:
    """An encoder gives its coarsest point, and a decoder its finest. Each links to the next."""
    points = [point_like(made.given, made.data | {"feat": made.outputs[0]})]
    for level in _coarser_levels(options, made) if len(made.outputs) > 1 else ():
        point = point_like(made.given, level)
        if options.enc_mode:
            point["pooling_parent"] = points[-1]
        else:
            points[-1]["unpooling_parent"] = point
        points.append(point)
    return points[-1 if options.enc_mode else 0]
