"""The overlap of rotated rectangles."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_PAIRS_AT_ONCE = 16384  # Bounds the memory: a clipped outline has 64 points.


def _cross(a: Array, b: Array) -> Array:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _signed_area(outlines: Array) -> Array:
    return _cross(outlines, np.roll(outlines, -1, axis=1)).sum(axis=1) / 2


def _clip(outlines: Array, start: Array, inward: Array) -> Array:
    """Keeps the side of a line that the unit vector points to.

    Points beyond it move onto the line, where they add no area, so all outlines keep one length.
    """
    depth = ((outlines - start) * inward).sum(axis=-1, keepdims=True)
    next_depth, next_point = np.roll(depth, -1, axis=1), np.roll(outlines, -1, axis=1)
    kept = outlines - np.minimum(depth, 0) * inward
    crosses = depth * next_depth < 0
    share = depth / np.where(crosses, depth - next_depth, 1)
    crossing = np.where(crosses, outlines + share * (next_point - outlines), kept)
    return np.stack([kept, crossing], axis=2).reshape(len(outlines), -1, 2)


def _common_area(boxes: Array, others: Array) -> Array:
    outlines, others = boxes - others[:, :1], others - others[:, :1]
    winding = np.sign(_signed_area(others))[:, None, None]
    edges = np.roll(others, -1, axis=1) - others
    lengths = np.linalg.norm(edges, axis=-1, keepdims=True)
    inward = winding * edges[..., ::-1] * [-1, 1] / np.where(lengths > 0, lengths, 1)
    for side in range(others.shape[1]):
        outlines = _clip(outlines, others[:, side, None], inward[:, side, None])
    return np.abs(_signed_area(outlines) * winding.ravel())


def _corners(given: Any, name: str) -> Array:
    corners = np.asarray(given, np.float64)
    if corners.shape[1:] != (4, 2):
        raise ValueError(f"{name} has the shape {list(corners.shape)}, expected [boxes, 4, 2]")
    return corners


def _intersections(boxes: Array, others: Array, wanted: Array) -> Array:
    if wanted.shape != (len(boxes), len(others)):
        raise ValueError(
            f"standup_iou has the shape {list(wanted.shape)}, expected {[len(boxes), len(others)]}"
        )
    areas, pairs = np.zeros(wanted.shape), np.argwhere(wanted)
    for first in range(0, len(pairs), _PAIRS_AT_ONCE):
        rows, columns = pairs[first : first + _PAIRS_AT_ONCE].T
        areas[rows, columns] = _common_area(boxes[rows], others[columns])
    return areas


def rbbox_intersection(
    box_corners: Array, qbox_corners: Array, standup_iou: Array, standup_thresh: float
) -> Array:
    """[N, K] common areas; zero where the upright hulls' overlap is at most the threshold."""
    boxes, others = _corners(box_corners, "box_corners"), _corners(qbox_corners, "qbox_corners")
    areas = _intersections(boxes, others, np.asarray(standup_iou) > standup_thresh)
    return areas.astype(np.result_type(np.asarray(box_corners), np.float32))


def rbbox_iou(
    box_corners: Array, qbox_corners: Array, standup_iou: Array, standup_thresh: float
) -> Array:
    """As rbbox_intersection(), divided by the areas of the unions."""
    boxes, others = _corners(box_corners, "box_corners"), _corners(qbox_corners, "qbox_corners")
    common = rbbox_intersection(boxes, others, standup_iou, standup_thresh)
    union = np.abs(_signed_area(boxes))[:, None] + np.abs(_signed_area(others)) - common
    ratio = common / np.where(union > 0, union, 1)
    return ratio.astype(np.result_type(np.asarray(box_corners), np.float32))
