"""Pickles of loaded models name this module."""

from voxen._deploy.network import Network

__all__ = ["Network"]
