"""The module `spconv` itself, where spconv 1 had its layers.

Its convolutions treat a shared `indice_key` as spconv 1 does. All else is `spconv.pytorch`'s.
"""

from typing import Any

from voxen import spconv as pytorch
from voxen.spconv.pairing import pair_as_version_1

__path__: list[str] = []
__all__ = pytorch.__all__
__version__ = pytorch.__version__
SPCONV_VERSION_NUMBERS = [int(part) for part in __version__.split(".")]


class _SameKind(type):
    """Projects find layers by isinstance(), with either version's names."""

    def __instancecheck__(cls, layer: Any) -> bool:
        is_ours = cls.__module__ == __name__
        return isinstance(layer, cls.__bases__) if is_ours else super().__instancecheck__(layer)


def _define_layers() -> None:
    for family in ("SparseConv", "SparseConvTranspose", "SubMConv"):
        for name in (f"{family}{axes}d" for axes in range(1, 5)):
            members = {"__module__": __name__, "_pair": staticmethod(pair_as_version_1)}
            globals()[name] = _SameKind(name, (getattr(pytorch, name),), members)


_define_layers()


def __getattr__(name: str) -> Any:
    return getattr(pytorch, name)
