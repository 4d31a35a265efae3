"""Voxen's operators on plain tensors of the shape [rows, channels], on the CPU and on GPUs.

They give the same bits on every run. voxen.compile and voxen.export hold those on single rows in
the graph, and voxen.compile calls the reductions between graphs.
"""

from voxen.ops._attention import attention
from voxen.ops.curves import curve_codes, curve_order
from voxen.ops.neighbours import ball_query, farthest_points, knn
from voxen.ops.rows import drop_path, dropout, gelu, group_norm, layer_norm, softmax
from voxen.ops.segments import scatter_reduce, segment_reduce

__all__ = [
    "attention",
    "ball_query",
    "curve_codes",
    "curve_order",
    "drop_path",
    "dropout",
    "farthest_points",
    "gelu",
    "group_norm",
    "knn",
    "layer_norm",
    "scatter_reduce",
    "segment_reduce",
    "softmax",
]
