"""voxen.ops beside PyTorch's functions, and the operators that all front ends share."""

import copy
import dataclasses

import MinkowskiEngine as ME
import pytest
import spconv.pytorch as spconv
import torch
import torch.nn.functional as F
from networks import Custom, assert_agree, conv, observe, with_compiled_copy
from support import cloud, like, sites
from torch import nn

import voxen
from voxen import ops

PAIRS = {
    "layer_norm": (ops.layer_norm, lambda x, w, b: F.layer_norm(x, x.shape[1:], w, b)),
    "plain": (lambda x, *_: ops.layer_norm(x), lambda x, *_: F.layer_norm(x, x.shape[1:])),
    "group_norm": (lambda x, *p: ops.group_norm(x, 3, *p), lambda x, *p: F.group_norm(x, 3, *p)),
    "softmax": (lambda x, *_: ops.softmax(x), lambda x, *_: x.softmax(1)),
    "log_softmax": (lambda x, *_: ops.softmax(x, log=True), lambda x, *_: x.log_softmax(1)),
    "gelu": (lambda x, *_: ops.gelu(x, "tanh"), lambda x, *_: F.gelu(x, approximate="tanh")),
}
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.half: 2e-3, torch.bfloat16: 2e-2}


def with_gradients(function, operands, grad):
    operands = [each.detach().requires_grad_() for each in operands]
    out = function(*operands)
    found = torch.autograd.grad(out, operands, grad, allow_unused=True)
    return [out, *(each for each in found if each is not None)]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", PAIRS)
def test_values_and_gradients_are_pytorchs(name, dtype, device):
    ours, theirs = PAIRS[name]
    for rows, channels in ((1, 9), (77, 33), (300, 96), (5, 1536)):
        x, grad = (3 * torch.randn(2, rows, channels + 1)).to(device, dtype)[:, :, 1:]
        operands = [x, *torch.randn(2, channels).to(device, dtype)]
        got = with_gradients(ours, operands, grad)
        want = with_gradients(theirs, [each.double() for each in operands], grad.double())
        for mine, exact in zip(got, want, strict=True):
            assert mine.dtype is dtype
            assert (mine - exact).abs().max() <= TOLERANCES[dtype] * exact.abs().max()


@pytest.mark.parametrize("name", PAIRS)
def test_no_rows(name, device):
    operands = [torch.zeros(shape, device=device) for shape in ((0, 6), 6, 6)]
    out, grad, *rest = with_gradients(PAIRS[name][0], operands, operands[0])
    assert out.shape == grad.shape == (0, 6) and not any(each.any() for each in rest)


@pytest.mark.parametrize("drop", [ops.dropout, ops.drop_path])
def test_masks_follow_pytorchs_generator(drop, device):
    x = torch.ones(4000, 5, device=device, requires_grad=True)
    torch.manual_seed(3)
    first, second = drop(x, 0.75), drop(x, 0.75)
    torch.manual_seed(3)
    assert torch.equal(drop(x.cpu(), 0.75), first.cpu()) and not torch.equal(first, second)
    assert first.unique().tolist() == [0, 4] and abs(first.mean().item() - 1) < 0.1
    assert bool((first == first[:, :1]).all()) is (drop is ops.drop_path)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    assert drop(x, 0.75, training=False) is x and not drop(x, 1).any()


def transformer_like(m, x):
    rows = m.layer(m.a(x).F)
    rows = rows + ops.drop_path(m.gelu(m.group(m.wide(rows))), 0.3, m.training)
    return m.b(like(x, ops.dropout(rows, 0.2, m.training).softmax(-1))).F.log_softmax(1)


def make_transformer_like():
    norms = {"layer": nn.LayerNorm(4), "group": nn.GroupNorm(1, 4)}
    for parameter in (each for norm in norms.values() for each in norm.parameters()):
        nn.init.normal_(parameter)
    return Custom(transformer_like, **norms, wide=nn.Linear(4, 4), gelu=nn.GELU("tanh"))


def test_they_compile_to_one_graph_with_the_eager_masks(device):
    eager, compiled = with_compiled_copy(make_transformer_like(), device, strict=True)
    for seed in range(3):
        assert_agree(*(observe(each, "", device, seed=seed) for each in (compiled, eager)))
    assert dataclasses.astuple(voxen.report(compiled)) == (1, 0, 1, ())


@pytest.mark.parametrize("dtype", [torch.float32, torch.half, torch.bfloat16])
def test_they_export(dtype, device, tmp_path):
    model, x = make_transformer_like().to(device, dtype), cloud(device, dtype=dtype)
    voxen.export(model, tmp_path / "m", x)
    loaded = voxen.load(tmp_path / "m", device)
    tolerance = 4 * TOLERANCES[dtype]
    torch.testing.assert_close(loaded(x).F, model.eval()(x), atol=tolerance, rtol=tolerance)
    assert not torch.equal(loaded.train()(x).F, loaded(x).F)


@pytest.mark.parametrize(
    ("stride", "inplace", "graphs"), [(1, False, 1), (2, False, 2), (1, True, 2)]
)
def test_pytorchs_dropout_keeps_its_masks(stride, inplace, graphs, device):
    model = nn.Sequential(conv(stride=stride), ME.MinkowskiDropout(0.3, inplace), conv())
    eager, compiled = with_compiled_copy(model, device, strict=True)
    for seed in range(3):
        assert_agree(*(observe(each, "", device, seed=seed) for each in (compiled, eager)))
    assert voxen.report(compiled).graphs == graphs


LINEAR = {
    "convolution": lambda: conv(2, 3, bias=True),
    "strided": lambda: conv(2, 2, 2, stride=2),
    "channelwise": lambda: ME.MinkowskiChannelwiseConvolution(2, 3, dimension=3),
    "average": lambda: ME.MinkowskiAvgPooling(3, 2, dimension=3),
    "global sum": ME.MinkowskiGlobalSumPooling,
}


@pytest.mark.parametrize("name", LINEAR)
def test_second_derivatives_of_linear_layers(name, device):
    layer = LINEAR[name]().double().to(device)
    x, names = cloud(device, 12, 2, torch.float64, side=3), dict(layer.named_parameters())

    def run(features, *parameters):
        state = dict(zip(names, parameters, strict=True))
        return torch.func.functional_call(layer, state, like(x, features)).F

    assert torch.autograd.gradgradcheck(run, (x.F, *names.values()))


def detector_like():
    def unit(layer):
        return [layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU()]

    return spconv.SparseSequential(
        *unit(spconv.SubMConv3d(4, 6, 3, indice_key="fine")),
        *unit(spconv.SparseConv3d(6, 8, 2, 2, indice_key="halved")),
        *unit(spconv.SparseConv3d(8, 8, 3, 2, 1, indice_key="padded")),
        *unit(spconv.SubMConv3d(8, 8, 1)),
        *unit(spconv.SparseInverseConv3d(8, 6, 3, "padded")),
        *unit(spconv.SparseInverseConv3d(6, 6, 2, "halved")),
        *unit(spconv.SubMConv3d(6, 2, 3, indice_key="fine")),
    )


@pytest.mark.parametrize("training", [False, True])
def test_a_sequence_equals_its_layers_one_by_one(training, device):
    """The sequence fuses them. From its third input on, it also makes their maps ahead."""
    fused = detector_like().double().to(device).train(training)
    separate = copy.deepcopy(fused)
    for index, layer in enumerate(separate._modules.values()):
        layer.register_forward_hook(lambda *_: None)
        if getattr(layer, "indice_key", None) == "fine" and index == 0:
            first = layer
    for step, side in enumerate((8, 9, 12, 8, 7, 16)):
        first.indice_key = f"never the same {step}"
        indices, features = sites(200, side=side).to(device), torch.randn(200, 4).double()
        results = []
        for model in (fused, separate):
            out = model(spconv.SparseConvTensor(features.to(device), indices, [side] * 3, 2))
            gradients = torch.autograd.grad(out.features.sin().sum(), list(model.parameters()))
            results.append((out.features, out.indices, gradients, list(model.buffers())))
        assert_agree(*results)


def test_maps_that_are_made_ahead_raise_nothing_for_layers_that_do_not_run():
    first, second = spconv.SubMConv3d(1, 1, 3, indice_key="k"), spconv.SparseConv3d(1, 1, 3)

    def tensor(side):
        return spconv.SparseConvTensor(torch.ones(1, 1), torch.zeros(1, 4).int(), [side] * 3, 1)

    for _ in range(3):
        second(first(tensor(4)))
    small = first(tensor(2))
    with pytest.raises(ValueError, match="use more padding"):
        second(small)
