"""Which TorchSparse this process speaks. Only the environment says so, never the data."""

import os

_CHOICE = os.environ.get("VOXEN_TORCHSPARSE") or "2.1"
if _CHOICE not in ("1.4", "1.4-unshifted", "2.1"):
    raise ValueError(f"VOXEN_TORCHSPARSE is {_CHOICE!r}; set it to 1.4-unshifted, 1.4 or 2.1")

# In 1.4 the batch index comes last, and coordinates are multiples of the tensor's stride. In 2.1 it
# comes first, and strided layers divide the coordinates.
is_legacy = _CHOICE != "2.1"
# The release 1.4.0 moves voxels to the origin in sparse_quantize(), and later builds of it do not.
is_unshifted = _CHOICE == "1.4-unshifted"


def batch_column() -> int:
    return 3 if is_legacy else 0


def spatial_columns() -> slice:
    return slice(0, 3) if is_legacy else slice(1, 4)


def hint() -> str:
    """For an error that a program of the other dialect would meet."""
    own, other = ("1.4", "2.1") if is_legacy else ("2.1", "1.4")
    return f"the dialect is {own}; for TorchSparse {other}, set VOXEN_TORCHSPARSE={other}"
