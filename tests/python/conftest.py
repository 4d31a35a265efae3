import os
from pathlib import Path

import MinkowskiEngine as ME
import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]


def skip(reason):
    if os.environ.get("VOXEN_TEST_STRICT") == "1":
        pytest.fail(reason)
    pytest.skip(reason)


def pytest_itemcollected(item):
    """Lets `-k cuda` select the tests that have no CPU twin, too."""
    if "gpu" in item.fixturenames:
        item.extra_keyword_matches.add("cuda")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test at the point where an old PyTorch refuses float16 on the CPU."""
    try:
        return (yield)
    except RuntimeError as error:
        refusals = "not implemented for 'Half'", "AutocastCPU only support"
        if torch.__version__ < "2.3" and any(words in str(error) for words in refusals):
            pytest.skip(f"this PyTorch has no float16 on the CPU: {error}")
        raise


@pytest.fixture
def gpu():
    if not ME.is_cuda_available():
        skip("no usable GPU")
    return torch.device("cuda", 0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return torch.device("cpu") if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture
def shared():
    folder = Path(os.environ.get("VOXEN_SHARED") or ROOT.parent / "shared")
    if not folder.is_dir():
        skip(f"no shared data at {folder}; set VOXEN_SHARED to its folder")
    return folder


@pytest.fixture
def root():
    return ROOT


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    yield
    ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER)
    ME.clear_global_coordinate_manager()
