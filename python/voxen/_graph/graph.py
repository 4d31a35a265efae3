"""Pickles of loaded models name this module."""

from voxen._core.graph import Graph, Node

__all__ = ["Graph", "Node"]
