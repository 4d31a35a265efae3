"""Voxen, a sparse tensor engine. `voxen.minkowski` is its MinkowskiEngine front end."""

__version__: str


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'voxen' has no attribute {name!r}")
    # PyTorch is always loaded before the engine: it may need a newer C++ runtime than the system's.
    import torch  # noqa: F401

    from voxen._engine import version

    return version
