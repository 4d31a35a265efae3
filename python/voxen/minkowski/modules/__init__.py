"""Residual and squeeze-and-excitation blocks."""
