"""flash_attn's names."""

import os

import pytest
import torch
from support import python
from test_attention import by_definition, starts_of

import voxen
from voxen import flash_attn, spconv


def close(found, wanted):
    torch.testing.assert_close(found.cpu().double(), wanted, atol=4e-3, rtol=4e-3)


def halves(device, *shape):
    return torch.randn(shape, device=device).half()


@pytest.mark.parametrize("width", [16, 64, 160])
def test_the_six_forms(device, width):
    qkv = halves(device, 2, 70, 3, 2, width)
    rows, starts = qkv.flatten(0, 1), starts_of(70, 70).to(device)
    wanted = by_definition(*rows.cpu().double().unbind(1), starts, scale=0.1)
    both = starts, starts.clone(), 70, 70
    for found in (
        flash_attn.flash_attn_varlen_qkvpacked_func(rows, starts, 70, 0.0, 0.1),
        flash_attn.flash_attn_varlen_kvpacked_func(
            rows[:, 0], rows[:, 1:], *both, softmax_scale=0.1
        ),
        flash_attn.flash_attn_varlen_func(*rows.unbind(1), *both, softmax_scale=0.1),
        flash_attn.flash_attn_qkvpacked_func(qkv, softmax_scale=0.1).flatten(0, 1),
        flash_attn.flash_attn_kvpacked_func(qkv[:, :, 0], qkv[:, :, 1:], 0.0, 0.1).flatten(0, 1),
        flash_attn.flash_attn_func(*qkv.unbind(2), softmax_scale=0.1).flatten(0, 1),
    ):
        close(found, wanted)


def test_heads_that_share_their_keys(device):
    q, kv = halves(device, 30, 4, 16), halves(device, 50, 2, 2, 16)
    starts, key_starts = starts_of(10, 20).to(device), starts_of(45, 5).to(device)
    found = flash_attn.flash_attn_varlen_kvpacked_func(q, kv, starts, key_starts, 20, 45)
    k, v = kv.cpu().double()[:, :, [0, 0, 1, 1]].unbind(1)
    close(found, by_definition(q.cpu().double(), k, v, starts, key_starts=key_starts))


@pytest.mark.parametrize(
    ("options", "means"),
    [({"causal": True}, [0, 1, 1.5, 2]), ({"window_size": (0, 1)}, [1, 1.5, 2.5, 3])],
)
def test_masks_put_the_last_query_at_the_last_key(device, options, means):
    q = torch.zeros(4, 1, 8, device=device)
    v = torch.arange(1.0, 4, device=device)[:, None, None].expand(3, 1, 8)
    starts = starts_of(4).to(device), starts_of(3).to(device)
    found = flash_attn.flash_attn_varlen_func(q, q[:3], v, *starts, 4, 3, **options)
    assert found[:, 0, 0].tolist() == pytest.approx(means)


def test_dropout_acts_and_what_is_lacking_is_named(device):
    qkv, starts = torch.ones(100, 3, 1, 8, device=device), starts_of(100).to(device)
    dropped = flash_attn.flash_attn_varlen_qkvpacked_func(qkv, starts, 100, dropout_p=0.5)
    assert dropped.std() > 0.05 and dropped.mean().item() == pytest.approx(1, abs=0.05)
    with pytest.raises(NotImplementedError, match="softcap"):
        flash_attn.flash_attn_varlen_qkvpacked_func(qkv, starts, 100, softcap=30.0)


class Attending(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = spconv.SubMConv3d(4, 48, 3)

    def forward(self, x, starts):
        qkv = self.conv(x).features.reshape(-1, 3, 2, 8)
        return flash_attn.flash_attn_varlen_qkvpacked_func(qkv, starts, 100).reshape(-1, 16)


def test_in_a_compiled_model(device):
    model = Attending().to(device)
    compiled = voxen.compile(model)
    for rows in 40, 40, 57:
        indices = torch.nn.functional.pad(torch.arange(rows)[:, None], (3, 0)).int().to(device)
        x = spconv.SparseConvTensor(torch.randn(rows, 4, device=device), indices, [1, 1, 64], 1)
        starts = starts_of(9, rows - 9).to(device)
        torch.testing.assert_close(compiled(x, starts), model(x, starts))


def test_the_companions_come_only_on_request():
    names = "flash_attn", "pointops", "torch_cluster"
    program = f"import importlib.util as u; print(*(u.find_spec(n) is not None for n in {names}))"
    assert python("-c", program).split() == ["False"] * 3
    program = "import pointops, torch_cluster; from flash_attn.flash_attn_interface import *\n"
    program += "print(pointops.__name__, torch_cluster.__name__, flash_attn_func.__module__)"
    homes = python("-c", program, env=os.environ | {"VOXEN_REPLACE": "all"}).split()
    assert homes == ["voxen.pointops", "voxen.torch_cluster", "voxen.flash_attn"]
