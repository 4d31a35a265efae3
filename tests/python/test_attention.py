"""Curves and attention in voxen.ops, against their definitions in plain PyTorch."""

import itertools

import pytest
import torch

from voxen import ops
from voxen.ops.curves import CURVES

TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def rotated(rows, positions, base):
    pairs = rows.shape[-1] // 6
    frequencies = base ** -(torch.arange(pairs, dtype=torch.float64) / pairs)
    angles = (positions.double()[:, :, None] * frequencies)[:, None]
    x, y = rows.unflatten(-1, (3, 2, pairs)).unbind(-2)
    turned = x * angles.cos() - y * angles.sin(), x * angles.sin() + y * angles.cos()
    return torch.stack(turned, -2).flatten(2)


def by_definition(q, k, v, starts, order=None, patch_size=0, key_starts=None, scale=None, **rotary):
    if rotary:
        q, k = (rotated(each, rotary["positions"], rotary["rotary_base"]) for each in (q, k))
    rows = torch.arange(max(len(q), len(k))) if order is None else order.long()
    out = torch.zeros_like(q)
    key_ends = itertools.pairwise((starts if key_starts is None else key_starts).tolist())
    for (start, end), keys in zip(itertools.pairwise(starts.tolist()), key_ends, strict=True):
        for first in range(start, end, patch_size or len(q)):
            last = min(first + (patch_size or len(q)), end)
            seen = rows[slice(*((max(start, last - patch_size), last) if patch_size else keys))]
            scores = torch.einsum("qhc,khc->hqk", q[rows[first:last]], k[seen])
            weights = (scores * (scale or q.shape[-1] ** -0.5)).softmax(-1)
            out[rows[first:last]] = torch.einsum("hqk,khc->qhc", weights, v[seen])
    return out


def starts_of(*sizes):
    return torch.tensor([0, *itertools.accumulate(sizes)], dtype=torch.int32)


def check(device, dtype, inputs, starts, tolerance=None, **options):
    exact = [each.to(dtype).double().requires_grad_() for each in inputs]
    weights = torch.randn(inputs[0].shape).to(dtype)
    wanted = by_definition(*exact, starts, **options)
    wanted = [wanted, *torch.autograd.grad(wanted, exact, weights.double())]
    moved = {k: v.to(device) if torch.is_tensor(v) else v for k, v in options.items()}

    def run():
        own = [each.to(device, dtype).requires_grad_() for each in inputs]
        out = ops.attention(*own, starts.to(device), **moved)
        return [out, *torch.autograd.grad(out, own, weights.to(device))]

    for name, found, again, right in zip("oqkv", run(), run(), wanted, strict=True):
        assert torch.equal(found, again), name
        error = (found.cpu().double() - right).abs().max() / right.abs().max().clamp(min=1)
        assert error <= (tolerance or TOLERANCES[dtype]), name


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("width", [1, 5, 16, 18, 23, 24, 32, 64, 96, 200])
@pytest.mark.parametrize("patch_size", [0, 1, 48, 128, 200])
def test_patches_through_an_order(device, dtype, width, patch_size):
    starts = starts_of(0, 457, 1, 47, 0, 256, 130, 0)
    packed = torch.randn(891, 3, 3, width)
    check(device, dtype, packed.unbind(1), starts, order=torch.randperm(891), patch_size=patch_size)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("heads", [3, 14, 28])
def test_heads_of_18_share_vectors_but_no_values(device, dtype, heads):
    """Rows start on vectors here, so a GPU reads the values in place, with their neighbours."""
    wide = torch.randn(3, 300, 512).to(dtype)
    wide[2, :, 18:36] = wide[:, :, heads * 18 :] = torch.nan
    given = {"positions": torch.randint(900, (300, 3)).int(), "order": torch.randperm(300)}

    def attend(function, rows):
        inputs = rows[:, :, : heads * 18].unflatten(2, (heads, 18))
        moved = {name: each.to(rows.device) for name, each in given.items()}
        starts = starts_of(300).to(rows.device)
        return function(*inputs, starts, patch_size=200, rotary_base=100, **moved)

    got = attend(ops.attention, wide.to(device)).cpu().double()
    want = attend(by_definition, wide.double())
    torch.testing.assert_close(got, want, atol=TOLERANCES[dtype], rtol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("width", [6, 18, 24, 48])
@pytest.mark.parametrize("kind", [torch.int32, torch.int64, torch.float32])
def test_rotary_positions(device, dtype, width, kind):
    positions = (torch.randn(500, 3) * 3000).to(kind)
    inputs = torch.randn(3, 500, 11, width)
    options = {"order": torch.randperm(500), "patch_size": 150, "scale": 0.2}
    tolerance = 1e-10 if dtype is torch.float64 else None  # Angles of thousands are rounded.
    check(
        device,
        dtype,
        inputs,
        starts_of(380, 120),
        tolerance,
        positions=positions,
        rotary_base=100,
        **options,
    )


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_keys_with_segments_of_their_own(device, dtype):
    inputs = torch.randn(310, 2, 64), *torch.randn(2, 290, 2, 64)
    check(device, dtype, inputs, starts_of(200, 0, 10, 100), key_starts=starts_of(77, 13, 0, 200))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("trend", [1, -1])
@pytest.mark.parametrize("width", [16, 18, 32, 64])
def test_scores_that_rise_or_fall_far(device, dtype, trend, width):
    q, k, v = torch.randn(3, 700, 2, width)
    q[..., 0], k[..., 0] = 8, trend * torch.linspace(-60, 60, 700)[:, None]
    exact = by_definition(*(each.to(dtype).double() for each in (q, k, v)), starts_of(700))
    out = ops.attention(*(each.to(device, dtype) for each in (q, k, v)), starts_of(700).to(device))
    assert (out.cpu() - exact).abs().max() <= TOLERANCES[dtype] * exact.abs().max()


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("size", [300.0, 60000.0])
def test_huge_scores_choose_the_best_key(device, dtype, size):
    q, k = torch.zeros(2, 300, 1, 16, device=device, dtype=dtype)
    v = torch.randn_like(q)
    q[..., 0], k[..., 0], k[170, 0, 0] = size, size / 2, size
    out = ops.attention(q, k, v, starts_of(300).to(device))
    torch.testing.assert_close(out, v[170].expand_as(out))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("key", [0, 4, 70, 99])
def test_a_key_that_is_no_number_spoils_its_own_segment_and_head(device, dtype, key):
    q, k, v = torch.randn(3, 200, 2, 16, device=device).to(dtype)
    k[key, 1, 3] = torch.nan
    spoilt = ops.attention(q, k, v, starts_of(100, 100).to(device)).isnan()
    assert spoilt[:100, 1].all()
    assert spoilt.sum() == 1600


def test_no_rows(device):
    q = torch.randn(0, 2, 8, device=device, requires_grad=True)
    k = torch.randn(5, 2, 8, device=device, requires_grad=True)
    none, five = starts_of(0).to(device), starts_of(5).to(device)
    assert ops.attention(q, q, q, none).shape == (0, 2, 8)
    assert not ops.attention(k, q, q, five, key_starts=none).any()
    ops.attention(q, k, k, none, key_starts=five).sum().backward()
    assert not k.grad.any()


@pytest.mark.parametrize(
    ("starts", "options", "message"),
    [
        ([0, 4], {}, "from 0 to 4, not from 0 to 6"),
        ([0, 5, 3, 6], {}, "falls from 5 to 3"),
        ([0, 6], {"order": [0, 1, 2, 3, 4, 6]}, "holds 6"),
        ([0, 6], {"order": [0, 1, 2, 3, 4, 1]}, "row 1 twice"),
        ([0, 6], {"positions": [[0, 0, 0]] * 6}, "multiple of 6"),
        ([0, 6], {"key_starts": [0, 6], "order": list(range(6))}, "goes without"),
    ],
)
def test_bad_indices_are_refused_every_time(device, starts, options, message):
    x = torch.randn(6, 1, 4, device=device)
    starts = torch.tensor(starts, device=device)
    options = {name: torch.tensor(value, device=device) for name, value in options.items()}
    for _ in range(2):
        with pytest.raises(ValueError, match=message):
            ops.attention(x, x, x, starts, **options)


def test_starts_are_checked_again_after_a_change(device):
    x, starts = torch.randn(6, 1, 4, device=device), starts_of(6).to(device)
    ops.attention(x, x, x, starts)
    starts[1] = 7
    with pytest.raises(ValueError, match="from 0 to 7"):
        ops.attention(x, x, x, starts)


def test_there_is_no_second_derivative(device):
    x = torch.randn(6, 1, 4, device=device, requires_grad=True)
    out = ops.attention(x, x, x, starts_of(6).to(device))
    (grad,) = torch.autograd.grad(out.sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        (grad.square().sum() + x.sum()).backward()


def cube(side):
    return torch.cartesian_prod(torch.tensor([0]), *[torch.arange(side)] * 3)


def test_z_codes_interleave_the_bits_below_the_batch_index(device):
    coordinates = torch.tensor([[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 3], [2, 5, 0, 0]]).to(device)
    assert ops.curve_codes(coordinates).tolist() == [4, 2, 0o11, 0o2404]
    assert ops.curve_codes(coordinates, "z-trans").tolist() == [2, 4, 0o11, 0o2202]


@pytest.mark.parametrize("curve", ["hilbert", "hilbert-trans"])
def test_the_hilbert_curve_moves_one_cell_at_a_time(device, curve):
    cells = cube(16).to(device)
    order, _ = ops.curve_order(cells, curve)
    assert (cells[order].diff(dim=0).abs().sum(1) == 1).all()


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("reach", [3, 1000, 2**19 - 1])
def test_an_order_is_the_stable_sort_of_its_codes(device, curve, reach):
    coordinates = torch.randint(reach, (5000, 4), device=device)
    coordinates[:, 0] = torch.randint(3, (5000,)) * 2
    order, starts = ops.curve_order(coordinates, curve)
    assert torch.equal(order.long(), ops.curve_codes(coordinates, curve).sort(stable=True).indices)
    assert starts.diff().tolist() == coordinates[:, 0].bincount().tolist()


def test_negative_coordinates_are_moved_up(device):
    cells = cube(5).to(device)
    moved = cells - torch.tensor([0, 7, 0, 2**31], device=device)
    assert torch.equal(ops.curve_codes(moved, "hilbert"), ops.curve_codes(cells, "hilbert"))


def test_coordinates_that_no_code_holds(device):
    for row, message in ([-1, 0, 0, 0], "batch indices"), ([0, 2**21, 0, 0], "63 bits"):
        with pytest.raises(ValueError, match=message):
            ops.curve_order(torch.tensor([row], device=device))
    order, starts = ops.curve_order(torch.zeros((0, 4), dtype=torch.int32, device=device))
    assert (order.tolist(), starts.tolist()) == ([], [0, 0])
