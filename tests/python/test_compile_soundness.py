"""A compiled or exported model follows whatever would change the eager result."""

import collections
import dataclasses
import enum
import threading
import time
import warnings

import MinkowskiEngine as ME
import numpy as np
import pytest
import spconv.pytorch as spconv
import torch
from networks import Custom, block, conv
from support import cloud, need_pytorch, python
from torch import nn

import voxen

Stage = enum.Enum("Stage", "COARSE FINE")
MARKER = object()


def assert_same(model, compiled, *args):
    torch.testing.assert_close(compiled(*args).F, model(*args).F)


def choosing(test, **parts):
    return Custom(lambda m, x, *args: m.a(x) if test(m, x, *args) else m.b(x), **parts)


class ThroughData(torch.optim.SGD):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data -= 0.1 * parameter.grad


def fused(parameters):
    need_pytorch("2.4", "a fused optimiser on the CPU")
    return torch.optim.AdamW(parameters, 0.1, fused=True)


@pytest.mark.parametrize("optimizer", [fused, lambda parameters: ThroughData(parameters, 0.1)])
def test_frozen_weights_follow_steps_that_raise_no_version(optimizer):
    model, x = nn.Sequential(conv(), conv()), cloud("cpu")
    compiled = voxen.compile(model, freeze=True, strict=True)
    model(x).F.square().mean().backward()
    with torch.no_grad():
        before = compiled(x).F
        optimizer(model.parameters()).step()
        assert_same(model, compiled, x)
        assert not torch.allclose(compiled(x).F, before)


def test_frozen_weights_are_not_used_unchecked_while_gradients_are_enabled():
    model, x = nn.Sequential(conv(), conv()).requires_grad_(False), cloud("cpu").detach()
    compiled = voxen.compile(model, freeze=True, strict=True)
    with torch.no_grad():
        compiled(x)
    model[0].kernel.mul_(2)
    assert_same(model, compiled, x)


@torch.inference_mode()
def test_frozen_weights_follow_changes_in_inference_mode():
    model, x = nn.Sequential(conv(), conv()), cloud("cpu")
    compiled = voxen.compile(model, freeze=True, strict=True)
    compiled(x)
    model.load_state_dict(nn.Sequential(conv(), conv()).state_dict())
    assert_same(model, compiled, x)


@pytest.mark.parametrize(
    ("choice", "other"),
    [
        (Stage.FINE, Stage.COARSE),
        (nn.functional.relu, nn.functional.silu),
        (torch.relu, torch.tanh),
        (nn.ReLU, nn.GELU),
        (MARKER, object()),
        (..., None),
    ],
)
def test_arguments_are_told_apart_by_identity(choice, other):
    model = choosing(lambda m, x, given: given is choice)
    compiled = voxen.compile(model, strict=True)
    for given in (choice, other, choice):
        assert_same(model, compiled, cloud("cpu"), given)


def test_a_class_among_the_arguments_is_watched():
    model, options = choosing(lambda m, x, given: given.deep), type("Options", (), {})
    compiled = voxen.compile(model, strict=True)
    for options.deep in (True, False):
        assert_same(model, compiled, cloud("cpu"), options)


def test_attributes_of_an_input_are_seen():
    model = choosing(lambda m, x: getattr(x, "refine", False))
    compiled, x = voxen.compile(model, strict=True), cloud("cpu")
    assert_same(model, compiled, x)
    for x.refine in (True, False):
        assert_same(model, compiled, x)


def test_attributes_of_a_spconv_input_are_seen():
    model = choosing(
        lambda m, x: hasattr(x, "refine"),
        a=spconv.SubMConv3d(4, 4, 3),
        b=spconv.SubMConv3d(4, 4, 3),
    )
    x = spconv.SparseConvTensor(torch.randn(1, 4), torch.zeros(1, 4).int(), [2, 2, 2], 1)
    x.refine = True
    compiled = voxen.compile(model, strict=True)
    for x.labels in (torch.ones(1), torch.zeros(1)):
        got, expected = compiled(x), model.a(x)
        torch.testing.assert_close(got.features, expected.features)
        assert got.refine and got.labels is expected.labels is x.labels


def test_an_attribute_of_a_plain_tensor_leaves_the_module_eager():
    model, matrix = choosing(lambda m, x, given: hasattr(given, "refine")), torch.zeros(2, 2)
    matrix.refine = True
    with pytest.warns(UserWarning, match="looks into an argument of type Tensor"):
        assert_same(model, voxen.compile(model), cloud("cpu"), matrix)


@dataclasses.dataclass(slots=True)
class Slots:
    deep: bool = True


class Flags(list):
    pass


def of_a_new_class():
    return type("Options", (), {"deep": True})()


# A value, what forward() reads in it, and a change that turns that over.
STATE = {
    "slots": (Slots, lambda v: v.deep, lambda v: setattr(v, "deep", False)),
    "a renamed key": (
        lambda: {"deep": True},
        lambda v: v.get("deep"),
        lambda v: v.update(flat=v.pop("deep")),
    ),
    "a deque": (lambda: collections.deque([True]), lambda v: v[-1], lambda v: v.append(False)),
    "a kind of list": (lambda: Flags([True]), lambda v: v[-1], lambda v: v.append(False)),
    "a set": (lambda: {1}, lambda v: 1 in v, lambda v: v.clear()),
    "a module in a list": (lambda: [nn.Identity()], lambda v: v[0].training, lambda v: v[0].eval()),
    "an object's class": (of_a_new_class, lambda v: v.deep, lambda v: setattr(type(v), "deep", 0)),
    "a new class attribute": (
        of_a_new_class,
        lambda v: not hasattr(v, "flat"),
        lambda v: setattr(type(v), "flat", True),
    ),
}


@pytest.mark.parametrize("case", STATE)
def test_state_is_watched(case):
    make, read, change = STATE[case]
    model, x = choosing(lambda m, x: read(m.state), state=make()), cloud("cpu")
    compiled = voxen.compile(model, strict=True)
    torch.testing.assert_close(compiled(x).F, model.a(x).F)
    change(model.state)
    torch.testing.assert_close(compiled(x).F, model.b(x).F)


def test_a_counter_in_the_class_counts_each_call_once():
    class Counting(Custom):
        calls = 0

    def count(m, x):
        Counting.calls += 1
        return m.a(x)

    compiled = voxen.compile(Counting(count))
    with pytest.warns(UserWarning, match="changes an attribute"):
        for _ in range(3):
            compiled(cloud("cpu"))
    assert Counting.calls == 3


def test_the_random_numbers_of_another_thread_are_not_rewound():
    drawn, wanted, done = [], threading.Event(), threading.Event()

    def load():
        wanted.wait()
        drawn.append(np.random.rand())
        done.set()
        finished.wait()

    def forward(m, x):
        wanted.set()
        done.wait()
        return m.a(x)

    finished, loader = threading.Event(), threading.Thread(target=load)
    loader.start()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            voxen.compile(Custom(forward))(cloud("cpu"))
    finally:
        finished.set()
        loader.join()
    assert np.random.rand() != drawn[0]


def test_first_calls_from_several_threads_share_one_trace():
    def forward(m, x):
        time.sleep(0.2)
        return m.norm(m.a(x))

    model, results = Custom(forward, norm=ME.MinkowskiSyncBatchNorm(4)).eval(), []
    compiled, inputs = voxen.compile(model, strict=True), [cloud("cpu") for _ in range(3)]
    threads = [threading.Thread(target=lambda x=x: results.append(compiled(x))) for x in inputs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 3 and voxen.report(compiled).traces == 1
    assert not any("forward" in vars(each) for each in model.modules())


def test_a_file_has_an_output_for_each_returned_tensor(tmp_path):
    model = Custom(lambda m, x: (x, (y := m.a(x)), [y, m.b(y)], y))
    voxen.export(model, tmp_path / "model")
    x, y, (_, z), _ = model(cloud("cpu"))
    got = voxen.load(tmp_path / "model")(x)
    torch.testing.assert_close([each.F for each in got], [x.F, y.F, y.F, z.F, y.F])
    (grad,) = torch.autograd.grad(sum(each.F.sum() for each in got), x.F)
    (expected,) = torch.autograd.grad(x.F.sum() + 3 * y.F.sum() + z.F.sum(), x.F)
    torch.testing.assert_close(grad, expected)


@pytest.mark.parametrize("passes_before", [0, 1])
@pytest.mark.parametrize("trained", ["eagerly", "compiled"])
def test_backward_passes_use_the_statistics_of_their_forward_pass(passes_before, trained):
    model, x = nn.Sequential(block(), conv()).eval(), cloud("cpu")
    compiled, parameters = voxen.compile(model, strict=True), list(model.parameters())
    expected = torch.autograd.grad(model(x).F.square().mean(), parameters)
    loss = compiled(x).F.square().mean()
    for _ in range(passes_before):
        torch.autograd.grad(loss, parameters, retain_graph=True)
    (model if trained == "eagerly" else compiled).train()(x)
    later = [each.clone() for each in model.buffers()]
    for _ in range(2):
        got = torch.autograd.grad(loss, parameters, retain_graph=True)
        torch.testing.assert_close(got, expected)
    torch.testing.assert_close(list(model.buffers()), later)


def test_a_returned_tensor_remembers_how_its_duplicates_were_merged():
    model = Custom(lambda m, *given: (x := ME.SparseTensor(*given), m.a(x)))
    coordinates = torch.tensor([[0, 1, 0, 0], [0, 1, 0, 0], [0, 2, 0, 0]], dtype=torch.int32)
    x, _ = voxen.compile(model, strict=True)(torch.randn(3, 4), coordinates)
    assert x.inverse_mapping.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "script",
    [
        """
import spconv.pytorch as spconv
x = spconv.SparseConvTensor(features, sites, [8] * 3, 1)
model = spconv.SparseSequential(spconv.SubMConv3d(4, 4, 3), torch.nn.InstanceNorm1d(4))
want = model(x).features
torch.testing.assert_close(voxen.compile(model)(x).features, want)
torch.optim.AdamW(model.parameters())
""",
        """
import torchsparse.nn
model = torch.nn.Sequential(torchsparse.nn.Conv3d(4, 4, 2, 2)).eval()
voxen.export(model, sys.argv[1], torchsparse.SparseTensor(features, sites))
""",
    ],
)
def test_a_warning_that_is_shown_does_not_disturb_a_trace(script, tmp_path):
    """In a new process, since pytest records warnings and PyTorch has made its late imports."""
    start = "import sys, torch, voxen\nfeatures = torch.randn(2, 4)\n"
    start += "sites = torch.tensor([[0, 1, 1, 1], [0, 6, 6, 6]]).int()"
    assert python("-W", "always", "-c", f"{start}{script}print('done')", tmp_path / "m") == "done\n"


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_deprecated_call_of_pytorch_is_traced():
    def without_autocast(m, x):
        with torch.cuda.amp.autocast(enabled=False):
            return m.a(x)

    model = Custom(without_autocast)
    assert_same(model, voxen.compile(model, strict=True), cloud("cpu"))


def test_a_call_whose_out_is_none_only_ends_a_graph():
    def normalized(m, x):
        y = m.a(x)
        features = nn.functional.normalize(y.F, dim=1)
        on = {
            "coordinate_map_key": y.coordinate_map_key,
            "coordinate_manager": y.coordinate_manager,
        }
        return m.b(ME.SparseTensor(features, **on))

    model = Custom(normalized)
    assert_same(model, voxen.compile(model, strict=True), cloud("cpu"))


def test_an_export_names_the_layer_that_has_no_node(tmp_path):
    model = nn.Sequential(conv(), ME.MinkowskiPReLU(), ME.MinkowskiLinear(4, 2))
    with pytest.raises(voxen.TraceError, match="prelu"):
        voxen.export(model, tmp_path / "m", cloud("cpu"))
