"""A model's preprocessing and classes: between plain Python values and the extension's tuples."""

import colorsys
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_SOURCES = ("field", "one", "z", "range", "height", "x", "y")  # As voxen_feature_source has them.
_AXES = "xyz"
_GOLDEN_TURN = 0.381966  # Hues this far apart stay distinct for any number of classes.


def _entry(given: Any, main: str, defaults: dict[str, Any]) -> dict[str, Any]:
    entry = {main: given} if isinstance(given, str) else dict(given)
    for key in entry.keys() - defaults.keys():
        raise ValueError(f"{given!r} has the unknown key {key!r}; the keys are {list(defaults)}")
    return {**defaults, **entry}


def _pack_feature(given: Any) -> tuple[Any, ...]:
    is_source = isinstance(given, str) and given in _SOURCES[1:]
    defaults = {"source": "field", "field": None, "offset": 0, "scale": 1, "cell_size": 0}
    source, *rest = _entry(given, "source" if is_source else "field", defaults).values()
    if source not in _SOURCES:
        raise ValueError(f"a feature's source is {source!r}; it must be one of {list(_SOURCES)}")
    return _SOURCES.index(source), *rest


def _pack_class(index: int, given: Any) -> tuple[Any, ...]:
    hue = colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.7, 0.9)
    color = "#" + bytes(round(255 * part) for part in hue).hex()
    name, color, codes = _entry(
        given, "name", {"name": "", "color": color, "codes": [index]}
    ).values()
    if len(color) != 7 or not color.startswith("#"):
        raise ValueError(f"the colour of the class {name!r} is {color!r}; write it as #rrggbb")
    return name, int(color[1:], 16), array("i", codes).tobytes()


def _pack_data(given: Mapping[str, Any]) -> tuple[Any, ...]:
    unit, density, ranges = _entry(
        given, "unit", {"unit": 0, "density": (0, 0), "ranges": ()}
    ).values()
    ends = [end for low, high in ranges for end in (low, high)]
    return unit, tuple(density), array("d", ends).tobytes()


def _pack_grid(given: Mapping[str, Any]) -> tuple[Any, ...]:
    defaults = {"size": (), "range": (), "axes": "zyx", "max_points": 0, "max_voxels": 0}
    size, limits, axes, *most = _entry(given, "size", defaults).values()
    if len(size) != 3 or len(limits) != 6 or sorted(axes) != list(_AXES):
        raise ValueError(
            "a grid needs a size for x, y and z, a range with their three lower and then their "
            "three upper limits, and axes such as 'zyx'"
        )
    for key, value in zip(("max_points", "max_voxels"), most, strict=True):
        if not hasattr(value, "__index__"):
            raise TypeError(f"the grid's {key} is {value!r}; give the one integer for inference")
    return tuple(size), tuple(limits[:3]), tuple(limits[3:]), tuple(map(_AXES.index, axes)), *most


def check_grid(given: Mapping[str, Any], spatial_shape: Sequence[int] | None) -> None:
    """A wrong order of axes usually shows here."""
    size, low, high, axes, *_ = _pack_grid(given)
    edges, lows, highs = np.array([size, low, high], np.float32)[:, list(axes)]
    with np.errstate(all="ignore"):  # The engine names a size or a range that gives no number.
        voxels = (
            np.nan_to_num(np.floor((highs - lows) / edges + 0.5), posinf=0).astype(int).tolist()
        )
    if spatial_shape and any(a > b for a, b in zip(voxels, spatial_shape, strict=False)):
        raise ValueError(
            f"the grid has {voxels} voxels along its axes, but the model's spatial shape is "
            f"{list(spatial_shape)}"
        )


def pack(
    from_lowest: bool,
    voxel_size: float | None,
    features: Sequence[str | Mapping[str, Any]],
    classes: Sequence[str | Mapping[str, Any]],
    ignored_codes: Sequence[int],
    label_field: str | None,
    training: str | None,
    data: Mapping[str, Any] | None,
    grid: Mapping[str, Any] | None,
) -> tuple[Any, ...]:
    if (voxel_size is None and grid is None) != (not features):
        raise ValueError("voxel_size, or a grid, and features go together; give both or neither")
    return (
        from_lowest,
        voxel_size or 0,
        [_pack_feature(feature) for feature in features],
        [_pack_class(index, given) for index, given in enumerate(classes)],
        array("i", ignored_codes).tobytes(),
        training,
        label_field,
        *_pack_data(data or {}),
        None if grid is None else _pack_grid(grid),
    )


def _unpack_feature(source: int, field: Any, offset: float, scale: float, cell: float) -> Any:
    extra = {"field": {"field": field}, "height": {"cell_size": cell}}.get(_SOURCES[source], {})
    return {"source": _SOURCES[source], **extra, "offset": offset, "scale": scale}


def _unpack_data(unit: float, density: tuple[float, float], ranges: bytes) -> dict[str, Any]:
    """Gives no key for a file of format 1, whose information stays as it was."""
    ends = array("d", ranges).tolist()
    pairs = [ends[at : at + 2] for at in range(0, len(ends), 2)]
    data = {"unit": unit, "density": list(density), "ranges": pairs}
    return {"data": data} if unit or any(density) or pairs else {}


def _unpack_grid(size: Any, low: Any, high: Any, axes: Any, points: int, voxels: int) -> Any:
    return {
        "size": list(size),
        "range": [*low, *high],
        "axes": "".join(_AXES[axis] for axis in axes),
        "max_points": points,
        "max_voxels": voxels,
    }


def unpack(packed: Sequence[Any]) -> dict[str, Any]:
    from_lowest, voxel_size, features, classes, ignored, training, label_field, *data, grid = packed
    return {
        "voxel_size": voxel_size or None,
        "features": [_unpack_feature(*feature) for feature in features],
        "classes": [
            {"name": name, "color": f"#{color:06x}", "codes": array("i", codes).tolist()}
            for name, color, codes in classes
        ],
        "ignored_codes": array("i", ignored or b"").tolist(),
        "label_field": label_field,
        "training": training,
        **({"from_lowest": True} if from_lowest else {}),
        **_unpack_data(*data),
        **({"grid": _unpack_grid(*grid)} if grid else {}),
    }
