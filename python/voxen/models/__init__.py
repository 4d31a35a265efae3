"""Pointcept's networks as graphs of the engine, with its configurations and checkpoints.

docs/transformers.md describes them.
"""

from voxen.models._registry import build

__all__ = ["build"]
