"""torch_scatter's import paths."""

import sys

from voxen import torch_scatter
from voxen.torch_scatter import composite, indexed, ranged, utils

_SUBMODULES = {
    "scatter": indexed,
    "segment_coo": indexed,
    "segment_csr": ranged,
    "utils": utils,
    **{f"composite{part}": composite for part in ("", ".logsumexp", ".softmax", ".std")},
}


def register() -> None:
    sys.modules["torch_scatter"] = torch_scatter
    sys.modules.update({f"torch_scatter.{name}": each for name, each in _SUBMODULES.items()})
