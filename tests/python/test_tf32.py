"""TF32 is used when PyTorch's or spconv's setting asks for it, and only then."""

import contextlib

import pytest
import spconv.constants
import spconv.pytorch as sp
import torch

import voxen
from voxen._core import runtime


@contextlib.contextmanager
def changed(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def matmul_precision(precision):
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


def newer_setting(owner):
    if not hasattr(torch.backends, "fp32_precision"):
        return matmul_precision("high")
    return changed(owner, "fp32_precision", "tf32")


REQUESTS = {
    "high": lambda: matmul_precision("high"),
    "medium": lambda: matmul_precision("medium"),
    "allow_tf32": lambda: changed(torch.backends.cuda.matmul, "allow_tf32", True),
    "fp32_precision": lambda: newer_setting(torch.backends.cuda.matmul),
    "spconv": lambda: changed(spconv.constants, "SPCONV_ALLOW_TF32", True),
}


@pytest.mark.parametrize("request_", REQUESTS)
def test_each_setting_is_seen_while_it_holds(request_):
    assert not runtime.wants_tf32()
    with REQUESTS[request_]():
        assert runtime.wants_tf32()
    assert not runtime.wants_tf32()


@pytest.mark.parametrize("mode", ["eager", "compiled", "frozen"])
@pytest.mark.parametrize("request_", ["high", "spconv"])
def test_results_follow_the_setting(device, request_, mode):
    torch.manual_seed(0)
    indices = torch.nn.functional.pad(torch.randint(0, 12, (600, 3)).unique(dim=0), (1, 0))
    features = torch.randn(len(indices), 64, device=device)
    model = sp.SparseSequential(sp.SubMConv3d(64, 64, 3)).to(device).eval()
    if mode != "eager":
        model = voxen.compile(model, freeze=mode == "frozen")

    @torch.no_grad()
    def run():
        return model(sp.SparseConvTensor(features, indices.int().to(device), [12] * 3, 1)).features

    with REQUESTS[request_]():
        rounded = run()
    exact = run()
    with REQUESTS[request_]():
        assert torch.equal(run(), rounded)
    error = (rounded - exact).norm() / exact.norm()
    if exact.is_cuda and torch.cuda.get_device_capability() >= (8, 0):
        assert 1e-4 < error < 5e-4
    else:
        assert error == 0
