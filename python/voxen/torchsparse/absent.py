"""Errors for the names of TorchSparse that are not offered."""

from collections.abc import Callable
from typing import NoReturn


def refusal_for(module: str) -> Callable[[str], NoReturn]:
    """That module's __getattr__."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(f"Voxen does not offer {module}.{name}; see docs/torchsparse.md")

    return refuse
