"""Compiled models do what eager ones do, with nothing left eager."""

import copy
import gc
import pickle
import weakref

import MinkowskiEngine as ME
import numpy as np
import pytest
import spconv.pytorch as spconv
import torch
from networks import (
    MODELS,
    Custom,
    assert_agree,
    block,
    conv,
    fields_model,
    loss_of,
    make_input,
    observe,
    tensors_in,
    with_compiled_copy,
)
from support import UNet, cloud, same_bits, sites
from torch import nn

import voxen


@pytest.mark.parametrize("name", MODELS)
def test_outputs_gradients_and_statistics(name, device):
    eager, compiled = with_compiled_copy(MODELS[name](), device, strict=True)
    # On a GPU, some of PyTorch's float64 activations use float32 constants.
    runs = (compiled, device), (eager.cpu(), "cpu") if name == "functions" else (eager, device)
    for seed, (training, rows) in enumerate([(True, 300), (True, 500), (False, 200), (False, 0)]):
        got, want = (
            observe(model.train(training), name, where, rows=rows, seed=seed)
            for model, where in runs
        )
        if rows == 0:  # An eager spconv sequence skips its norms, so they get no gradient.
            got, want = got[:2], want[:2]
        assert_agree(got, want)
    with torch.inference_mode():
        got, want = (tensors_in(model(make_input(name, where)[0])) for model, where in runs)
    assert_agree(got, want)


@pytest.mark.parametrize("name", ["attention", "detector", "functions", "fields"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_is_as_close_to_float32_as_eager_autocast(name, dtype, device):
    if device.type == "cpu" and dtype is torch.float16 and torch.__version__ < "2.3":
        dtype = torch.bfloat16
    # Without maxima, whose gradient goes to another row when rounding changes the winner.
    means = ME.MinkowskiGlobalAvgPooling(), "UNWEIGHTED_AVERAGE"
    model = (fields_model(*means) if name == "fields" else MODELS[name]()).to(device)
    exact = observe(model, name, device, dtype=torch.float32)
    errors = []
    for each in (model, voxen.compile(model, strict=True)):
        with torch.autocast(device.type, dtype):
            results, _, gradients, _ = observe(each, name, device, dtype=torch.float32)
        assert all(gradient.dtype is torch.float32 for gradient in gradients.values())
        pairs = [
            *zip(results, exact[0], strict=True),
            *zip(gradients.values(), exact[2].values(), strict=True),
        ]
        errors.append(sum((a.double() - b).square().sum().item() for a, b in pairs) ** 0.5)
    assert 0 < errors[1] < 2 * errors[0]


def test_one_trace_serves_every_size():
    model = Custom(lambda m, x: m.b(m.a(x)))
    compiled = voxen.compile(model, strict=True)
    for rows in (10, 0, 700, 1):
        assert compiled(cloud("cpu", rows)).F.shape == (rows, 4)
    assert voxen.report(compiled).traces == 1


def test_it_shares_the_state_of_the_original(device):
    model = UNet().to(device)
    compiled = voxen.compile(model, strict=True)
    assert isinstance(compiled, UNet) and repr(compiled) == repr(model)
    state = model.state_dict(keep_vars=True)
    assert all(state[k] is v for k, v in compiled.state_dict(keep_vars=True).items())
    assert list(state) == list(compiled.state_dict())
    assert not compiled.eval().training and not model.stem[1].bn.training and not model.training


def test_training_follows_eager_training(device):
    eager, compiled = with_compiled_copy(UNet(), device, strict=True)
    for model in (eager, compiled):
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
        for step in range(4):
            optimizer.zero_grad()
            for seed in (step, 10 + step):  # Gradients accumulate.
                loss_of(model(make_input("", device, seed=seed)[0])).backward()
            optimizer.step()
    assert_agree(compiled.state_dict(), eager.state_dict())


def test_a_step_repeats_to_the_bit(device):
    compiled = voxen.compile(UNet().to(device), strict=True)
    first, second = (observe(compiled, "", device, dtype=torch.float32) for _ in range(2))
    assert same_bits([*first[0], *first[2].values()], [*second[0], *second[2].values()])


CHANGES = {
    "a frozen norm": lambda m: m.stem[1].eval(),
    "momentum": lambda m: setattr(m.stem[1].bn, "momentum", 0.7),
    "a layer": lambda m: m.stem.add_module("2", ME.MinkowskiTanh()),
    "a parameter": lambda m: setattr(m.head, "bias", nn.Parameter(m.head.bias.detach() + 1)),
    "its memory": lambda m: setattr(m.head.kernel, "data", m.head.kernel.data * 2),
    "a window": lambda m: m.stem[0].kernel_generator.kernel_dilation.__setitem__(0, 2),
    "no gradient": lambda m: m.coarse.requires_grad_(False),
    "a round trip": lambda m: m.float().double(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_to_the_model_are_followed(change):
    models = with_compiled_copy(UNet(), "cpu", strict=True)
    for model in models:
        observe(model, "", "cpu")
        CHANGES[change](model)
    assert_agree(*(observe(model, "", "cpu") for model in reversed(models)))


def test_changes_within_attributes_are_followed():
    def forward(m, x):
        return m.a(x) * float(m.array[0]) * len(m.names) * m.options["scales"][0]

    model, x = Custom(forward, array=np.ones(1), names={1}, options={"scales": [1]}), cloud("cpu")
    compiled, scales = voxen.compile(model, strict=True), model.options["scales"]
    for change in (
        list,
        lambda: model.array.fill(2),
        lambda: model.names.add(2),
        lambda: scales.insert(0, 3),
    ):
        change()
        torch.testing.assert_close(compiled(x).F, model(x).F)


def test_a_compiled_submodule_joins_its_parent():
    model, x = nn.Sequential(voxen.compile(block()), block()).eval(), cloud("cpu")
    torch.testing.assert_close(voxen.compile(model, strict=True)(x).F, model(x).F)


def test_it_follows_the_model_to_another_type_and_device(device):
    model = UNet().eval()
    compiled = voxen.compile(model, strict=True)
    compiled(cloud("cpu"))
    compiled.to(device, torch.float64)
    x = cloud(device, dtype=torch.float64)
    assert_agree(compiled(x).F, model(x).F)


def test_frozen_weights_follow_training_and_loading(device):
    model, x = UNet().to(device), cloud(device)
    frozen, plain = voxen.compile(model, freeze=True), voxen.compile(model)

    def infer():
        with torch.no_grad():
            got = frozen.eval()(x).F
            assert torch.equal(got, plain(x).F) and torch.equal(got, frozen(x).F)
        return got

    seen = [infer()]
    frozen.train()(x).F.sum().backward()
    seen.append(infer())
    torch.optim.SGD(model.parameters(), lr=1e-3).step()
    seen.append(infer())
    model.load_state_dict(UNet().state_dict())
    assert not any(torch.equal(infer(), earlier) for earlier in seen)


def test_two_runs_and_a_second_backward_pass(device):
    results = []
    for model in with_compiled_copy(UNet(), device, strict=True):
        losses = [loss_of(model(make_input("", device, seed=seed)[0])) for seed in (1, 2)]
        losses[0].backward(retain_graph=True)
        (losses[0] + losses[1]).backward()
        with pytest.raises(RuntimeError, match="second time"):
            losses[0].backward()
        results.append(([each.grad for each in model.parameters()], list(model.buffers())))
    assert_agree(*results)


def test_an_unused_output_gives_no_gradient():
    model = voxen.compile(Custom(lambda m, x: (m.a(x), m.b(x))), strict=True)
    model(cloud("cpu"))[1].F.sum().backward()
    assert model.a.kernel.grad is None and model.b.kernel.grad.abs().sum() > 0


def test_a_write_before_the_backward_pass_is_an_error():
    model = voxen.compile(UNet(), strict=True)
    loss = model(cloud("cpu")).F.sum()
    with torch.no_grad():
        model.head.kernel.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_results_work_with_eager_layers(device):
    down = voxen.compile(nn.Sequential(conv(), conv(size=2, stride=2)).to(device), strict=True)
    up = ME.MinkowskiConvolutionTranspose(4, 4, 2, 2, dimension=3).to(device)
    x = cloud(device)
    coarse = down(x)
    assert coarse.coordinate_manager is x.coordinate_manager
    assert ME.cat(coarse, down[1](x)).F.shape[1] == 8
    assert ME.cat(x, up(coarse), voxen.compile(up, strict=True)(coarse)).F.shape[1] == 12


def test_arguments_and_results_keep_their_form():
    def forward(m, x, pair, *, twice, note):
        y = m.a(x) + pair[0]
        pair.append(y)
        return {"same": x, "input": x.F, "note": note, "out": [m.b(y) if twice else y, y, None]}

    model, x, note = Custom(forward), cloud("cpu"), object()
    compiled = voxen.compile(model, strict=True)
    for twice in (True, False, True):
        pair = [model.b(x)]
        got = compiled(x, pair, twice=twice, note=note)
        assert got["same"] is x and got["input"] is x.F and got["note"] is note
        assert got["out"][1] is pair[1] and (got["out"][0] is pair[1]) != twice
        want = model(x, pair[:1], twice=twice, note=note)
        torch.testing.assert_close(got["out"][0].F, want["out"][0].F)


def test_a_model_may_build_its_tensor(device):
    def forward(m, coordinates, features):
        mode = ME.SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE
        x = ME.SparseTensor(features, coordinates.int(), 2, quantization_mode=mode, device=device)
        return m.b(m.a(x) + x)

    results = []
    for model in with_compiled_copy(Custom(forward), device, strict=True):
        for rows in (300, 40):
            torch.manual_seed(rows)
            features = torch.randn(rows, 4, dtype=torch.float64).to(device).requires_grad_()
            out = model(2 * torch.randint(3, (rows, 4)).to(device), features)
            results.append(
                [*tensors_in(model.a(out)), *torch.autograd.grad(loss_of(out), features)]
            )
    assert_agree(results[2:], results[:2])


def test_a_model_may_build_its_field(device):
    def forward(m, points, features):
        field = ME.TensorField(features, points, quantization_mode=m.mode)
        return m.a(field.sparse()).slice(field)

    model = Custom(forward, mode=ME.SparseTensorQuantizationMode.MAX_POOL)
    points = (torch.rand(4, 300) * 4).to(device).t()
    features = torch.randn(300, 4, dtype=torch.float64).to(device)
    eager, compiled = with_compiled_copy(model, device, strict=True)
    assert_agree(*(tensors_in(each(points, features).sparse()) for each in (compiled, eager)))


def test_fields_share_their_points_and_may_be_used_again(device):
    def forward(m, x, y):
        fine = m.a((x + y).sparse())
        return m.up(m.down(fine)) + fine, m.b(fine).slice(y)

    up = ME.MinkowskiConvolutionTranspose(4, 4, 2, 2, dimension=3)
    model, results = Custom(forward, down=conv(size=2, stride=2), up=up), []
    for each in with_compiled_copy(model, device, strict=True):
        x = make_input("fields", device)[0]
        results.append([tensors_in(each(x, x * 2)) for _ in range(3)])
        assert each(x, x)[1].coordinate_field_map_key == x.coordinate_field_map_key
    assert_agree(*results)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_comparisons_hold_at_their_bound(dtype, device):
    def forward(m, x):
        masks = x.F > 0.1, x.F >= 0.1, x.F < 0.1, x.F <= 0.1, ~(x.F > 0.1)
        return [m.prune(x, mask) for mask in masks]

    compiled = voxen.compile(Custom(forward, prune=ME.MinkowskiPruning()), strict=True)
    values = torch.tensor([[0.1], [np.nan], [np.inf], [-1]], dtype=dtype, device=device)
    kept = compiled(ME.SparseTensor(values, torch.tensor([[0, x] for x in range(4)]).int()))
    assert [each.C[:, 1].tolist() for each in kept] == [[2], [0, 2], [3], [0, 3], [0, 1, 3]]


def test_inverse_layers_meet_partners_outside_their_graph(device):
    down = spconv.SparseSequential(spconv.SparseConv3d(4, 4, 3, 2, indice_key="k"), nn.Tanh())
    up = spconv.SparseSequential(spconv.SparseInverseConv3d(4, 4, 3, "k"), nn.Tanh())
    down, up = down.to(device), up.to(device)
    fast_down, fast_up = (voxen.compile(each, strict=True) for each in (down, up))
    for rows in (50, 90):
        x = spconv.SparseConvTensor(
            torch.randn(rows, 4).to(device), sites(rows).to(device), [8] * 3, 2
        )
        for first, second in ((fast_down, up), (down, fast_up), (fast_down, fast_up)):
            torch.testing.assert_close(tensors_in(second(first(x))), tensors_in(up(down(x))))


def test_copies_are_compiled_and_separate():
    compiled, x = voxen.compile(block().eval(), strict=True), cloud("cpu")
    want = compiled(x).F
    for duplicate in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert duplicate[0].kernel is not compiled[0].kernel
        got = duplicate(x).F
        assert torch.equal(got, want) and type(got.grad_fn) is type(want.grad_fn)
    assert type(compiled[:2]) is nn.Sequential


def test_nothing_of_a_call_stays_alive():
    compiled = voxen.compile(UNet(), strict=True)
    gc.disable()
    try:
        for _ in range(2):
            x = cloud("cpu")
            compiled(x).F.sum().backward()
            alive = weakref.ref(x.F), weakref.ref(x.coordinate_manager)
            del x
            assert [each() for each in alive] == [None, None]
    finally:
        gc.enable()
