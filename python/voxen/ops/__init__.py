"""Voxen's operators on plain tensors of the shape [rows, channels], on the CPU and on GPUs.

They give the same bits on every run, and voxen.compile and voxen.export hold them in the graph.
"""

from voxen.ops.rows import drop_path, dropout, gelu, group_norm, layer_norm, softmax

__all__ = ["drop_path", "dropout", "gelu", "group_norm", "layer_norm", "softmax"]
