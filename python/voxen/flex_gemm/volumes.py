"""The three arguments by which flex_gemm takes a sparse tensor: feats, coords and shape."""

from collections.abc import Sequence

from torch import Tensor

from voxen._core.functions import Reduction, quantize
from voxen._core.maps import Map
from voxen._core.symbols import deferred, whole
from voxen.spconv.sites import Extent, Layout, lay_out


def extent_of(shape: Sequence[int]) -> Extent:
    if len(shape) != 5:
        raise ValueError(f"shape has {len(shape)} sizes; give [batch, channels, x, y, z]")
    batches, _, *sizes = shape
    return tuple(whole(each) for each in (batches, *sizes))


def layout_of(coords: Tensor, extent: Extent) -> Layout:
    if coords.ndim != 2 or coords.shape[1] != 4 or coords.is_floating_point():
        raise ValueError(
            f"coords is {coords.dtype} of the shape {list(coords.shape)}; give integers [rows, 4], "
            "with the batch index first"
        )
    return lay_out(coords, extent, False)


@deferred(lambda *_: None, plain=True, timeless=True, needed=True)
def _check_rows(rows: int, expected: int) -> None:
    if rows != expected:
        raise ValueError(f"feats has {rows} rows, but the coordinates have {expected}")


def check_feats(feats: Tensor, rows: int) -> None:
    if feats.ndim != 2:
        raise ValueError(f"feats has the shape {list(feats.shape)}, not [rows, channels]")
    _check_rows(feats.shape[0], rows)


def one_row_per_site(feats: Tensor, volume: Map) -> Tensor:
    """Of the rows with equal coordinates, the first."""
    check_feats(feats, volume.rows)
    duplicates = volume.duplicates
    return feats if duplicates is None else quantize(feats, duplicates, Reduction.FIRST)
