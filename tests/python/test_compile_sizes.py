"""Sizes, duplicates and the parameters' type never decide whether or what a model traces."""

import copy
import dataclasses

import pytest
import spconv.pytorch as spconv
import torch
from networks import Custom, Detector, assert_agree, loss_of, tensors_in, with_compiled_copy
from support import UNet, cloud, sites
from torch import nn

import voxen


def batch_of(step, device):
    """Each has a shape and a batch size of its own, and two in three have duplicates."""
    side, size = 6 + step, 1 + step % 3
    indices = sites(120 + step, side=side, batches=size)
    indices = torch.cat([indices, indices[: 7 * (step % 3)]]).to(device)
    features = torch.randn(len(indices), 4, dtype=torch.float64).to(device).requires_grad_()
    return features, indices, [side, side + 1, side + step % 2], size


def assert_follows(eager, compiled, call, device, steps=7):
    for step in range(steps):
        batch, results = batch_of(step, device), []
        for model in (compiled, eager):
            out = call(model, *batch)
            wanted = [batch[0], *model.parameters()]
            gradients = torch.autograd.grad(loss_of(out), wanted, materialize_grads=True)
            results.append((tensors_in(out), gradients, list(model.buffers())))
        assert_agree(*results)


def on_tensor(model, *batch):
    return model(spconv.SparseConvTensor(*batch))


def layers():
    return {
        "a": spconv.SparseSequential(spconv.SubMConv3d(4, 4, 3), nn.BatchNorm1d(4), nn.ReLU()),
        "down": spconv.SparseConv3d(4, 4, 3, 2, 1, indice_key="down"),
        "up": spconv.SparseInverseConv3d(4, 4, 3, "down"),
        "b": spconv.SubMConv3d(4, 4, 3),
        "pool": spconv.SparseMaxPool3d(2),
        "items": spconv.SparseGlobalAvgPool(),
    }


@dataclasses.dataclass
class Levels:
    fine: object
    coarse: object


def through_a_dataclass(m, x):
    levels = Levels(m.a(x), None)
    levels.coarse = m.down(levels.fine)
    return {"both": m.up(levels.coarse) + levels.fine}


def flattening(m, x):
    coarse = m.down(m.a(x))
    indices = coarse.indices.clone()
    indices[:, 1] = 0
    shape = [1, *coarse.spatial_shape[1:]]
    return m.b(spconv.SparseConvTensor(coarse.features, indices, shape, coarse.batch_size))


def editing_in_place(m, x):
    coarse = m.down(m.a(x))
    coarse.indices[:, 3] //= 2
    return m.b(coarse)


CASES = {
    "layers": (lambda m, x: (m.b(m.up(m.down(m.a(x)))), m.pool(x)), 1),
    "dense": (lambda m, x: m.down(m.a(x)).dense().flatten(1, 2), 1),
    "a global pool": (lambda m, x: m.items(m.down(m.a(x))), 1),
    "a dataclass": (through_a_dataclass, 1),
    "indices as features": (lambda m, x: m.b(m.a(x) + x.indices.double()), 2),
    "new indices": (flattening, 2),
    "edited indices": (editing_in_place, 2),
}


@pytest.mark.parametrize("case", CASES)
def test_one_trace_serves_every_batch(case, device):
    forward, graphs = CASES[case]
    eager, compiled = with_compiled_copy(Custom(forward, **layers()), device, strict=True)
    assert_follows(eager, compiled, on_tensor, device)
    report = voxen.report(compiled)
    assert (report.graphs, report.eager_layers, report.traces) == (graphs, 0, 1)


class Prologue(Custom):
    def forward(self, data):
        counts = torch.diff(data["offset"], prepend=data["offset"].new_zeros(1))
        batch = torch.cat([torch.tensor([index] * count) for index, count in enumerate(counts)])
        shape = (data["grid"].max(0).values + 9).tolist()
        indices = torch.cat([batch[:, None].to(counts.device), data["grid"]], 1).int()
        x = spconv.SparseConvTensor(data["features"], indices, shape, len(counts))
        return self.b(self.up(self.down(self.a(x)))).features


def test_plain_python_before_the_tensor_runs_before_one_graph(device):
    def call(model, features, indices, _, size):
        offset = torch.arange(1, size + 1, device=device) * len(features) // size
        return model({"features": features, "grid": indices[:, 1:], "offset": offset})

    eager, compiled = with_compiled_copy(Prologue(None, **layers()), device, strict=True)
    assert_follows(eager, compiled, call, device)
    report = voxen.report(compiled)
    assert (report.graphs, report.eager_layers) == (1, 0) and report.traces <= 2


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_narrow_parameters_are_as_close_to_float64_as_eager_ones(dtype, device):
    eager = UNet().to(device, dtype)
    compiled, exact = (
        voxen.compile(copy.deepcopy(eager), strict=True),
        copy.deepcopy(eager).double(),
    )
    x, errors, results = cloud(device, dtype=dtype), [], []
    for model, given in ((exact, x._with(x.F.double())), (eager, x), (compiled, x)):
        out = model(given).F
        gradients = torch.autograd.grad(out.double().square().mean(), list(model.parameters()))
        assert all(each.dtype is given.dtype for each in (out, *gradients))
        results.append([out, torch.cat([each.flatten() for each in gradients])])
        errors.append(
            [(a - b).norm() / b.norm() for a, b in zip(results[-1], results[0], strict=True)]
        )
    assert all(ours <= 2 * theirs for ours, theirs in zip(errors[2], errors[1], strict=True))
    assert voxen.report(compiled).graphs == 1


def test_the_report_explains_itself():
    compiled = voxen.compile(Custom(lambda m, x: m.b(x._with(m.a(x).F.cumsum(0)))))
    assert dataclasses.astuple(voxen.report(compiled)) == (0, 0, 0, ())
    compiled(cloud("cpu"))
    text = str(voxen.report(compiled))
    assert "graphs in the last forward pass: 2" in text and "no node for cumsum" in text
    assert f"{__file__}:" in text
    with pytest.raises(TypeError, match="has not been through"):
        voxen.report(Detector())


def test_a_constant_shape_gives_a_birds_eye_view_its_channels(device):
    def flattened(m, features, indices, _, batch_size):
        grid = m.down(spconv.SparseConvTensor(features, indices, m.shape, batch_size)).dense()
        n, c, d, h, w = grid.shape
        return m.head(grid.view(n, c * d, h, w))

    model = Custom(flattened, **layers(), head=nn.Conv2d(4 * 7, 2, 1))
    model.shape = [14, 14, 14]
    model = model.to(device).double()
    compiled = voxen.compile(copy.deepcopy(model), strict=True)
    assert_follows(model, compiled, lambda m, *batch: m(*batch), device)
    assert voxen.report(compiled).traces == 1
    model.shape[1] = compiled.shape[1] = 20
    assert_follows(model, compiled, lambda m, *batch: m(*batch), device, 1)
