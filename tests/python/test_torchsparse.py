"""TorchSparse's layers in both dialects, against dense convolution and values derived by hand."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchsparse
import torchsparse.nn as spnn
import torchsparse.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torchsparse import SparseTensor
from torchsparse.backbones import SparseResNet21D, SparseResUNet42
from torchsparse.nn.utils import fapply, get_kernel_offsets
from torchsparse.utils.collate import sparse_collate_fn
from torchsparse.utils.quantize import sparse_quantize

import voxen
from voxen.torchsparse import dialect

RANGE = (2, 12, 12, 12)


@pytest.fixture(params=["2.1", "1.4"])
def legacy(request, monkeypatch):
    monkeypatch.setattr(dialect, "is_legacy", request.param == "1.4")
    return dialect.is_legacy


def only(version):
    return pytest.mark.parametrize("legacy", [version], indirect=True)


def spoken(batch_first):
    return batch_first.roll(-1, 1) if dialect.is_legacy else batch_first


def cells(x):
    """The batch index first, in steps of the stride."""
    return x.C.roll(1, 1) // x.C.new_tensor((1, *x.s)) if dialect.is_legacy else x.C


def cloud(device="cpu", rows=200, dtype=torch.float32, spatial_range=RANGE):
    places = torch.randperm(int(np.prod(RANGE)))[:rows].numpy()
    coords = torch.tensor(np.stack(np.unravel_index(places, RANGE), 1), dtype=torch.int32)
    feats = torch.randn(rows, 4, dtype=dtype).to(device)
    return SparseTensor(feats, spoken(coords).to(device), 1, spatial_range)


def line(device, xs, **options):
    """Sites along x, whose features are 1, 10, 100 and so on."""
    coords = torch.tensor([[0, x, 0, 0] for x in xs], dtype=torch.int32, device=device)
    feats = torch.tensor([[10.0**row] for row in range(len(xs))], device=device)
    return SparseTensor(feats, spoken(coords), **options)


def along_x(device, size, stride=1, **options):
    """A layer whose weights are 1, 2, 3 and so on."""
    layer = spnn.Conv3d(1, 1, (size, 1, 1), (stride, 1, 1), **options)
    layer.kernel.data = torch.arange(1.0, size + 1).view_as(layer.kernel)
    return layer.to(device)


def by_x(y):
    return list(zip(cells(y)[:, 1].tolist(), y.F[:, 0].round().tolist(), strict=True))


def hashmap(**more):
    return {"config": {"kmap_mode": "hashmap", **more}}


def dense_weight(layer):
    """[out, in, x, y, z]."""
    size, channels = layer.kernel_size, layer.kernel.shape[1:]
    if layer.kernel_volume % 2:
        return layer.kernel.view(*size[::-1], *channels).permute(4, 3, 2, 1, 0)
    return layer.kernel.view(*size, *channels).permute(4, 3, 0, 1, 2)


def read(grid, x):
    return grid.movedim(1, -1)[tuple(cells(x).long().T)]


def assert_same_with_gradients(got, want, leaves):
    torch.testing.assert_close(got, want)
    probe = torch.randn_like(got)
    gradients = [torch.autograd.grad(y, leaves, probe, retain_graph=True) for y in (got, want)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("size", "stride"),
    [(3, 1), ((1, 3, 5), 1), (2, 2), (3, 2), (3, 3), (4, 2), ((3, 1, 2), (2, 1, 2))],
)
def test_layers_equal_dense_convolution(legacy, device, size, stride):
    x = cloud(device, dtype=torch.float64)
    x.F.requires_grad_()
    down = spnn.Conv3d(4, 5, size, stride, bias=True).to(device).double()
    up = spnn.Conv3d(5, 3, size, stride, transposed=True).to(device).double()
    padding = [(k - 1) // 2 for k in down.kernel_size] if legacy else down.padding
    grid = nn.functional.pad(x.dense().movedim(-1, 1), (0, 4) * 3)
    y = down(x)
    coarse = nn.functional.conv3d(grid, dense_weight(down), down.bias, down.stride, padding)
    assert_same_with_gradients(y.F, read(coarse, y), [x.F, down.kernel, down.bias])
    assert stride == 1 or cells(y).tolist() == sorted(cells(y).tolist())

    z = up(y)
    active = torch.zeros_like(coarse[:, 0])
    active[tuple(cells(y).long().T)] = 1
    weight = dense_weight(up).transpose(0, 1)
    fine = nn.functional.conv_transpose3d(
        coarse * active[:, None], weight, None, up.stride, padding
    )
    assert z.C is x.C and z.s == (1, 1, 1)
    assert_same_with_gradients(z.F, read(fine, x), [x.F, down.kernel, up.kernel])


def test_offsets_and_checkpoint_layouts(legacy):
    assert get_kernel_offsets(3)[:2].tolist() == [[-1, -1, -1], [0, -1, -1]]
    assert get_kernel_offsets(2, 4)[:3].tolist() == [[0, 0, 0], [0, 0, 4], [0, 4, 0]]
    assert get_kernel_offsets((4, 1, 1))[:, 0].tolist() == [-1, 0, 1, 2]
    shapes = {k: v.shape for k, v in spnn.Conv3d(2, 3, bias=True).state_dict().items()}
    assert shapes == {"kernel": (27, 2, 3), "bias": (3,)}
    assert spnn.Conv3d(2, 3, 1).kernel.shape == (2, 3)
    assert spnn.Conv3d(2, 3, 1, 2).kernel.shape == ((2, 3) if legacy else (1, 2, 3))


def test_even_sizes_without_a_stride_and_dilation(legacy, device):
    x = line(device, [0, 1])
    assert by_x(along_x(device, 4)(x)) == ([(0, 32), (1, 21)] if legacy else [(0, 21), (1, 10)])
    assert by_x(along_x(device, 3, dilation=2)(x)) == [(0, 32), (1, 21)]


@only("2.1")
def test_edges_of_2_1(legacy, device, monkeypatch):
    down = along_x(device, 2, 2)
    assert by_x(down(line(device, [4, 1, 2]))) == [(0, 20), (1, 100)]  # No window starts at 4.
    y = down(line(device, [4, 1, 2], spatial_range=(1, 6, 1, 1)))
    assert by_x(y) == [(0, 20), (1, 100), (2, 1)] and y.spatial_range == (1, 3, 1, 1)
    with pytest.raises(ValueError, match="no window"):
        down(line(device, [0]))
    with pytest.warns(UserWarning, match="negative"):
        assert by_x(down(line(device, [3, -3]))) == [(1, 2)]
    monkeypatch.setitem(F.conv_config._state, "allows_negative", True)
    assert by_x(down(line(device, [3, -3]))) == [(1, 2)]
    assert by_x(down(line(device, [3, -4, -1]))) == [(-1, 200), (1, 2)]


@only("2.1")
def test_hashmap_mode(legacy, device):
    x = line(device, [4, 1, -3])
    assert by_x(along_x(device, 2, 2, **hashmap())(x)) == [(-2, 200), (0, 20), (2, 1)]
    floored = along_x(device, 3, 2, **hashmap(downsample_mode="minkowski"))
    assert by_x(floored(x)) == [(-2, 300), (0, 30), (2, 2)]


@only("2.1")
def test_generative_layer(legacy, device):
    layer = along_x(device, 2, 2, transposed=True, generative=True, **hashmap())
    y = layer(line(device, [1, 0], stride=2, spatial_range=(1, 64, 1, 1)))
    assert by_x(y) == [(0, 10), (1, 2), (2, 1), (3, 0)] and y.s == (1, 2, 2)
    assert by_x(layer(line(device, [1, 0], stride=2, spatial_range=(1, 4, 1, 1)))) == by_x(y)[:2]


@only("1.4")
def test_sites_of_1_4(legacy, device):
    y = along_x(device, 2, 2)(line(device, [4, 1, -3]))
    assert y.C[:, 0].tolist() == [-4, 0, 4] and y.F[:, 0].round().tolist() == [200, 20, 1]
    assert y.cmaps[2, 1, 1] is y.C
    assert by_x(along_x(device, 3, 2)(line(device, [5, 1]))) == [(1, 10), (2, 3), (3, 1)]
    with pytest.raises(ValueError, match="multiples"):
        along_x(device, 3)(line(device, [1], stride=2))


def test_looking_at_features_changes_nothing(legacy, device):
    x = cloud(device)
    kinds = [(2, 2, False), (3, 1, False), (2, 2, True)]
    down, same, up = (spnn.Conv3d(4, 4, k, s, transposed=t).to(device) for k, s, t in kinds)
    want, y = up(same(down(x))).F, down(x)
    with torch.inference_mode():
        assert y.F.requires_grad
    rebuilt = SparseTensor(y.F, y.C.clone(), y.s)
    rebuilt._caches = y._caches
    for each in (y, rebuilt, pickle.loads(pickle.dumps(copy.copy(y).detach()))):
        torch.testing.assert_close(up(same(each)).F, want)
    torch.testing.assert_close(torchsparse.cat([y, down(x) + y]).F, torch.cat([y.F, 2 * y.F], 1))
    torch.testing.assert_close(fapply(down(x), torch.cumsum, 0).F, y.F.cumsum(0))


def test_checkpointing_at_a_strided_level(legacy, device):
    down, body, x = spnn.Conv3d(4, 4, 2, 2).to(device), block(4, 4, 3).to(device), cloud(device)

    def part(y):
        return body(F.silu(y, inplace=False)).F * y.F

    got, want = checkpoint(part, down(x), use_reentrant=False), part(down(x))
    assert_same_with_gradients(got, want, [down.kernel, body[0].kernel])


def test_compiled_parts_and_an_input_that_comes_again(legacy, device):
    model, x = UNet().to(device).eval(), cloud(device)
    want = model(SparseTensor(x.F, x.C.clone(), 1, RANGE))[0]
    whole, parts = voxen.compile(copy.deepcopy(model)), copy.deepcopy(model)
    parts.down, parts.body, parts.up = map(voxen.compile, (parts.down, parts.body, parts.up))
    for each in (parts, parts, whole, whole, whole, model):
        torch.testing.assert_close(each(x)[0], want)


def test_compile_with_tensors_made_in_forward(legacy, device):
    class Rebuilding(UNet):
        def forward(self, feats, coords):
            y = self.down(self.stem(torchsparse.SparseTensor(feats, coords)))
            rebuilt = SparseTensor(y.F * F.sphash(y.C).remainder(3)[:, None], y.C, y.s)
            rebuilt._caches = y._caches
            return self.up(self.body(rebuilt)).F

    model = Rebuilding().to(device).eval()
    compiled = voxen.compile(copy.deepcopy(model))
    for x in [cloud(device, rows) for rows in (200, 150, 90)]:
        torch.testing.assert_close(compiled(x.F, x.C), model(x.F, x.C))
    assert voxen.report(compiled).eager_layers == 0


def test_sites_without_a_layer(legacy, device):
    def along(resample, xs, size, *more, **options):
        sites = resample(line(device, xs).C, (2, 1, 1), (size, 1, 1), *more, **options)
        return sites[:, 0 if legacy else 1].tolist()

    down, up = F.spdownsample, F.spupsample_generative
    assert len(down(line(device, [1, 1, 5]).C, 1, 3)) == 2
    if legacy:
        assert along(down, [4, 1, -3, 1], 2) == [-4, 0, 4]
        assert along(down, [10, 2], 3, tensor_stride=(2, 1, 1)) == [4, 8, 12]
        with pytest.raises(ValueError, match=r"only 2\.1"):
            along(up, [0], 2)
    else:
        assert along(down, [4, 1, -3, 1], 2) == [-2, 0, 2]
        assert along(down, [5, 1], 3, (1, 0, 0)) == [0, 1, 2]
        assert along(down, [5, 1], 3, (1, 0, 0), (1, 4, 1, 1)) == [0, 1, 2, 3]
        assert along(down, [5, 1], 3, downsample_mode="minkowski") == [0, 2]
        assert along(up, [3, 0], 3, spatial_range=(1, 7, 1, 1)) == [0, 1, 5, 6]


def test_layers_follow_a_replaced_spdownsample(legacy, device, monkeypatch):
    def backwards_and_one_more(coords, stride, size, *_, **__):
        assert list(stride) == list(size) == [2, 1, 1]
        return line(device, [8, 4, 0] if legacy else [4, 2, 0]).C

    down = along_x(device, 2, 2, **({} if legacy else hashmap()))
    up, compiled = along_x(device, 2, 2, transposed=True), voxen.compile(nn.Sequential(down))
    assert by_x(compiled(line(device, [1, 4]))) == [(0, 2), (2, 10)]
    monkeypatch.setattr(F, "spdownsample", backwards_and_one_more)
    for _ in range(4):  # From the third on, kernel maps are made ahead.
        y = down(line(device, [1, 4]))
        assert by_x(y) == [(4, 0), (2, 10), (0, 2)]
        assert by_x(up(y)) == by_x(up(pickle.loads(pickle.dumps(y)))) == [(1, 4), (4, 10)]
    with pytest.warns(UserWarning, match="replaced TorchSparse's spdownsample"):
        assert by_x(compiled(line(device, [1, 4]))) == by_x(y)
    if not legacy:
        assert by_x(along_x(device, 2, 2)(line(device, [1, 5]))) == [(0, 2), (2, 20)]


@only("2.1")
def test_a_generative_layer_follows_a_replacement(legacy, device, monkeypatch):
    monkeypatch.setattr(F, "spupsample_generative", lambda *_: line(device, [2, 1]).C)
    layer = along_x(device, 2, 2, transposed=True, generative=True)
    assert by_x(layer(line(device, [1, 0], stride=2))) == [(2, 1), (1, 2)]


def test_coordinates_edited_in_place(legacy, device):
    x, layer = line(device, [0, 1]), along_x(device, 3)
    assert by_x(layer(x)) == [(0, 32), (1, 21)]
    x.C.mul_(2)
    assert by_x(layer(x)) == [(0, 2), (2, 20)]


@pytest.mark.parametrize("config", [{}, hashmap()], ids=["on the fly", "hashmap"])
@pytest.mark.parametrize("run", [lambda layer: layer, voxen.compile], ids=["eager", "compiled"])
def test_a_strided_layer_reads_one_of_equal_coordinates(legacy, device, config, run):
    """Codecs such as RENO count a cell's occupied children so, from points that repeat."""
    layer = along_x(device, 2, 2, **({} if legacy else config))
    model = run(nn.Sequential(layer))
    assert by_x(model(line(device, [0, 1, 3]))) == [(0, 21), (1, 200)]
    x = line(device, [0, 1, 1, 3, 0])
    x.F.requires_grad_()
    y = model(x)
    assert by_x(y) == [(0, 21), (1, 2000)]
    y.F.sum().backward()
    assert x.F.grad[:, 0].tolist() == [1, 2, 0, 2, 0]
    assert layer.kernel.grad.flatten().tolist() == [1, 1010]


def test_equal_coordinates_in_the_other_layers(legacy, device):
    x = line(device, [0, 1, 1])
    assert by_x(along_x(device, 3)(x)) == [(0, 32), (1, 21), (1, 201)]
    down, up = along_x(device, 2, 2), along_x(device, 2, 2, transposed=True)
    assert by_x(up(down(x))) == [(0, 21), (1, 42), (1, 42)]
    layers = nn.Sequential(down, up).double()
    feats = x.F.double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda f: layers(SparseTensor(f, x.C)).F ** 2, feats)


def block(*args, **options):
    layer = spnn.Conv3d(*args, **options)
    return nn.Sequential(layer, spnn.BatchNorm(layer.out_channels), spnn.ReLU(True))


class UNet(nn.Module):
    def __init__(self, size=2, **options):
        super().__init__()
        self.stem, self.down = block(4, 8, 3), block(8, 8, size, 2, **options)
        self.body, self.shortcut = block(8, 16, 3), block(8, 16, 1)
        self.up, self.head = block(16, 8, size, 2, transposed=True), nn.Linear(16, 3)

    def forward(self, x):
        x = self.stem(x)
        y = self.down(x)
        y = self.body(y) + self.shortcut(y)
        y.F = y.F * 2
        return self.head(torchsparse.cat([self.up(y), x]).F), y


def test_sequences_equal_their_layers(legacy, device):
    model, x, seen = block(4, 8, 3).to(device), cloud(device), []
    twin = copy.deepcopy(model)
    out = model(x)
    torch.testing.assert_close(out.F, twin[2](twin[1](twin[0](x))).F)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(model[1](out).F, twin[1](out).F)
    model[0].register_forward_hook(lambda _, __, y: seen.append(y.F))
    model(x)
    torch.testing.assert_close(seen[0], twin[0](x).F)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_and_repeated_inputs(legacy, device, dtype):
    model, x = UNet().to(device), cloud(device, spatial_range=None)
    want = model(x)[0]
    for _ in range(4):  # From the third on, kernel maps are made ahead.
        with torch.autocast(device.type, dtype):
            got = model(SparseTensor(x.F, x.C.clone()))[0]
        got.sum().backward()
        torch.testing.assert_close(got.float(), want, atol=0.15, rtol=0)


@pytest.mark.parametrize("halved", ["model", "input"])
def test_half_wins_over_another_type(legacy, device, halved):
    layers = spnn.Conv3d(4, 8, 3, bias=True), spnn.BatchNorm(8), spnn.Conv3d(8, 8, 2, 2)
    model, x = nn.Sequential(*layers).to(device).eval(), cloud(device)
    want = model(x).F.half()
    (model if halved == "model" else x).half()
    for each in model, voxen.compile(model):
        torch.testing.assert_close(each(x).F, want, rtol=0.01, atol=0.01)


def test_a_range_may_end_in_the_channels(legacy):
    x = cloud(spatial_range=(*RANGE, 4))
    assert spnn.Conv3d(4, 5, 2, 2)(x).spatial_range == (2, 6, 6, 6)


def test_empty_input(legacy, device):
    assert UNet().to(device).eval()(cloud(device, 0, spatial_range=None))[0].shape == (0, 3)


@pytest.mark.parametrize("spatial_range", [RANGE, None])
@pytest.mark.parametrize("size", [2, 3])
def test_compile(legacy, device, size, spatial_range):
    model = UNet(size).to(device)
    compiled = voxen.compile(copy.deepcopy(model))
    for rows in (200, 150, 90):
        x = cloud(device, rows, spatial_range=spatial_range)
        got, want = (
            each(SparseTensor(x.F, x.C.clone(), 1, x.spatial_range)) for each in (compiled, model)
        )
        torch.testing.assert_close((got[0], got[1].F), (want[0], want[1].F), atol=1e-4, rtol=0)
        assert torch.equal(got[1].C, want[1].C)
    for result in (got, want):
        result[0].square().mean().backward()
    gradients = [[p.grad for p in each.parameters()] for each in (compiled, model)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    report = voxen.report(compiled)
    assert report.graphs > 0 == report.eager_layers, report


@pytest.mark.parametrize("pool", [spnn.GlobalAvgPool, spnn.GlobalMaxPool])
def test_a_compiled_global_pool_counts_every_duplicate(legacy, device, pool):
    model = nn.Sequential(spnn.Conv3d(4, 4, 1), spnn.Conv3d(4, 4, 3), pool()).to(device)
    compiled = voxen.compile(copy.deepcopy(model))
    x = cloud(device)
    for rows in (torch.arange(200), torch.randint(200, (300,))):
        got, want = (each(SparseTensor(x.F[rows], x.C[rows])) for each in (compiled, model))
        torch.testing.assert_close(got, want)
        (got + want).square().sum().backward()
    gradients = [[p.grad for p in each.parameters()] for each in (compiled, model)]
    torch.testing.assert_close(*gradients)
    assert voxen.report(compiled).eager_layers == 0


@pytest.mark.filterwarnings("error")
def test_an_export_follows_coordinates_that_stay_the_same(legacy, tmp_path):
    import MinkowskiEngine as ME

    class Staying(UNet):
        def forward(self, x):
            y = self.down(self.stem(x))
            return self.body(SparseTensor(y.F, y.C, y.s)).to("cpu")

    model, x = Staying().eval(), cloud()
    voxen.export(model, tmp_path / "m", cloud())
    got, want = voxen.load(tmp_path / "m")(ME.SparseTensor(x.F, cells(x))), model(x)
    order = sorted(range(len(got.C)), key=lambda row: got.C[row].tolist())
    torch.testing.assert_close((got.C[order], got.F[order]), (cells(want), want.F))


def test_an_export_refuses_coordinates_that_were_assigned(legacy, tmp_path):
    class Moving(UNet):
        def forward(self, x):
            y = self.down(self.stem(x))
            y.C = y.C * 2
            return y

    with pytest.raises(voxen.TraceError, match="coordinates that it has computed"):
        voxen.export(Moving(), tmp_path / "m", cloud())


@pytest.mark.parametrize("size", [2, 3])
def test_export(legacy, tmp_path, size):
    import MinkowskiEngine as ME

    model = UNet(size, **({} if legacy or size == 2 else hashmap(downsample_mode="minkowski")))
    path, x = tmp_path / "model.safetensors", cloud(rows=900)
    if legacy and size == 3:
        with pytest.warns(UserWarning, match="edge"):
            voxen.export(model, path, cloud())
    else:
        voxen.export(model, path, cloud())
    got = voxen.load(path)(ME.SparseTensor(x.F, cells(x)))[0]
    torch.testing.assert_close(got.F, model.eval()(x)[0])


@only("2.1")
def test_export_without_a_range_warns(legacy, tmp_path):
    with pytest.warns(UserWarning, match="spatial_range"):
        voxen.export(UNet(), tmp_path / "model.safetensors", cloud(spatial_range=None))


def test_group_norm_and_global_pools(legacy, device):
    x = spnn.Conv3d(4, 6, 2, 2).to(device)(cloud(device))
    norm = spnn.GroupNorm(2, 6).to(device)
    nn.init.normal_(norm.weight)
    normed, means, maxima = norm(x), F.global_avg_pool(x), F.global_max_pool(x)
    for item in range(2):
        rows = cells(x)[:, 0] == item
        want = nn.GroupNorm.forward(norm, x.F[rows].T[None])[0].T
        torch.testing.assert_close(normed.F[rows], want)
        torch.testing.assert_close(means[item], x.F[rows].mean(0))
        torch.testing.assert_close(maxima[item], x.F[rows].amax(0))
    lone = line(device, [0])
    lone.C[:, dialect.batch_column()] = 2
    assert F.global_avg_pool(lone).tolist() == [[0], [0], [1]]


def test_generative_add_and_crop(legacy, device):
    total = torchsparse.generative_add(line(device, [5, 2]), line(device, [2, 0]))
    assert by_x(total) == [(0, 10), (2, 11), (5, 1)]
    assert by_x(F.spcrop(total, None, (5, 5, 5))) == [(0, 10), (2, 11)]


@only("1.4")
def test_birds_eye_views(legacy, device):
    x = line(device, [0, 1, 5])
    stacked = spnn.ToBEVHeightCompression(1, (2, 1, 1), dim=0).to(device)(x)
    assert stacked.shape == (1, 2, 1, 1) and stacked.flatten().tolist() == [1, 110]
    layer = spnn.ToDenseBEVConvolution(1, 1, (6, 1, 1), dim=0)
    layer.kernel.data = torch.arange(1.0, 7).view(6, 1, 1)
    assert layer.to(device)(x).flatten().tolist() == [621]


def test_backbones(legacy, device):
    x = cloud(device, spatial_range=(2, 64, 64, 64))
    results = SparseResUNet42(width_multiplier=0.125).to(device).eval()(x)
    assert [y.s[0] for y in results] == [1, 2, 4, 8, 16, 8, 4, 2, 1] and results[-1].C is x.C
    assert SparseResNet21D(width_multiplier=0.125).to(device).eval()(x)[-1].s == (8, 16, 8)


def test_hashes(legacy, device):
    want = 0xCBF29CE484222325
    for value in (1, -2, 3, 4):
        want = (want ^ value % 2**32) * 0x100000001B3 % 2**64
    want = want >> 60 ^ want % 2**60 if legacy else (want + 2**63) % 2**64 - 2**63
    assert F.sphash(torch.tensor([[1, -2, 3, 4]], dtype=torch.int32, device=device)) == want
    coords, offsets = line(device, [7, 6, 9]).C, get_kernel_offsets((3, 1, 1), device=device)
    found = F.sphashquery(F.sphash(coords, offsets), F.sphash(coords))
    assert found.tolist() == [[1, -1, -1], [0, 1, 2], [-1, 0, -1]]
    assert F.spcount(found.flatten().int(), 4).tolist() == [2, 2, 1, 0]


def test_hash_table(device):
    coords = torch.tensor([[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], device=device).int()
    storage = [coords.new_zeros(6, dtype=dtype) for dtype in (torch.int64, torch.int32)]
    torchsparse.backend.GPUHashTable(*storage).insert_coords(coords)
    table, ones = torchsparse.backend.GPUHashTable(*storage), coords.new_ones(3)
    found = table.lookup_coords(coords[:1] * 0, 2 * ones, ones, 8)
    assert found.shape == (128, 8) and found[0].tolist() == [0, 2, 0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_points_and_voxels(legacy, device, dtype):
    feats = torch.tensor([[2.0], [4], [8], [16]], device=device, dtype=dtype, requires_grad=True)
    indices = torch.tensor([1, 0, 1, -1], device=device)
    voxels = F.spvoxelize(feats, indices, F.spcount(indices.int(), 3))
    assert voxels.tolist() == [[4], [5], [0]]
    corners = torch.tensor([[0, -1, -1, -1, 1, -1, -1, -1]], device=device)
    point = torch.tensor([[2.5, 1, 1, 0]], device=device)
    weights = F.calc_ti_weights(point, corners.T if legacy else corners, 2)
    out = F.spdevoxelize(voxels, corners, weights.T if legacy else weights)
    out.backward()
    assert out.item() == pytest.approx(4.25)
    assert feats.grad.flatten().tolist() == pytest.approx([0.125, 0.75, 0.125, 0])


@only("1.4")
def test_quantizing_warns_of_its_shift_or_leaves_it_out(legacy, monkeypatch):
    with pytest.warns(UserWarning, match="1.4-unshifted"):
        assert sparse_quantize(np.array([[5, 0, 0]])).tolist() == [[0, 0, 0]]
    monkeypatch.setattr(dialect, "is_unshifted", True)
    assert sparse_quantize(np.array([[5, 0, 0]])).tolist() == [[5, 0, 0]]


@pytest.mark.filterwarnings("ignore:as in the release")
def test_quantize_and_collate(legacy):
    points = np.array([[1.2, 0, 0], [-0.2, 0, 0], [1.4, 0, 0]])
    voxels, first, inverse = sparse_quantize(points, 0.5, return_index=True, return_inverse=True)
    assert voxels[:, 0].tolist() == ([0, 3] if legacy else [-1, 2])
    assert (first.tolist(), inverse.tolist()) == ([1, 0], [1, 0, 1])
    batch = sparse_collate_fn(
        [{"x": SparseTensor(points[first], voxels), "y": first, "z": "a"}] * 2
    )
    assert cells(batch["x"])[:, 0].tolist() == [0, 0, 1, 1] and batch["x"].C.dtype is torch.int32
    assert batch["y"].shape == (2, 2) and batch["z"] == ["a", "a"]


def test_errors(legacy):
    with pytest.raises(ValueError, match="earlier layer"):
        spnn.Conv3d(4, 4, 2, 2, transposed=True)(cloud())
    y = spnn.Conv3d(4, 4, 2, 2)(cloud())
    y.F = y.F.repeat(2, 1)
    with pytest.raises(ValueError, match="rows"):
        spnn.Conv3d(4, 4)(y)
    with pytest.raises(TypeError, match="integers"):
        spnn.Conv3d(4, 4)(SparseTensor(torch.ones(1, 4), torch.ones(1, 4)))
    other_dialects = (0, 1, False) if legacy else (1, False, False)
    with pytest.raises(ValueError, match="VOXEN_TORCHSPARSE"):
        spnn.Conv3d(4, 4, 3, 1, *other_dialects)
    with pytest.raises(AttributeError, match="does not offer"):
        F.build_kernel_map  # noqa: B018


@pytest.mark.parametrize(
    ("choice", "said"),
    [("", "2.1.0"), ("1.4", "1.4.0"), ("1.4-unshifted", "1.4.0"), ("2", "1.4 or 2.1")],
)
def test_the_environment_chooses_the_dialect(choice, said):
    program = (
        "from torchsparse.nn.functional.devoxelize import calc_ti_weights\n"
        "from torchsparse.utils.tensor_cache import TensorCache\n"
        "from torchsparse.tensor import PointTensor\n"
        "import torchsparse; print(torchsparse.__version__)"
    )
    environment = {**os.environ, "VOXEN_TORCHSPARSE": choice}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert said in (done.stdout or done.stderr.splitlines()[-1]).decode()


def test_scattered_features_may_be_changed_in_place():
    points, coords = torch.ones(3, 1, requires_grad=True), cloud(rows=2).C
    voxels = torch.zeros(2, 1).scatter_reduce(
        0, torch.tensor([[0], [1], [1]]), points, "mean", include_self=False
    )
    SparseTensor(voxels, coords).F.mul_(4).sum().backward()
    assert points.grad.flatten().tolist() == [4, 2, 2]


@pytest.mark.parametrize("far", [20, 2**24])
def test_sites_are_sorted_in_training_however_far_apart(device, legacy, far):
    y = along_x(device, 2, 2)(line(device, [far, 4, 0, far + 1]))
    assert by_x(y) == [(0, 100), (2, 10), (far // 2, 2001)]
