"""Results that were recorded from MinkowskiEngine, and the examples."""

import pytest
from support import python


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_golden_cases(shared, device, dtype):
    compat = shared / "compat"
    output = python(compat / "replay.py", compat / "golden", "--device", device, "--dtype", dtype)
    assert output.endswith(" passed, 0 failed\n")


def accuracy_in(output):
    return float(output.rpartition(": ")[2].rstrip("%\n"))


def test_training_example_learns(root, device):
    assert accuracy_in(python(root / "examples/train_segmentation.py", "--device", device)) > 95


def test_training_example_learns_under_torchrun(root, device):
    ranks = 2 if device.type == "cpu" else 1
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", ranks, "--rdzv-backend", "c10d"]
    script = [root / "examples/train_segmentation.py", "--device", device.type]
    assert accuracy_in(python(*launch, "--rdzv-endpoint", "127.0.0.1:0", *script)) > 95
