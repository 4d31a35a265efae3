"""Whatever way forward() reads something, a compiled model follows its changes."""

import collections
import functools
import sys
import types
from types import SimpleNamespace as Space

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from networks import Custom, assert_agree, block, conv, observe, with_compiled_copy
from support import cloud, like
from torch import nn

import voxen


def imported(m):
    from settings_of_a_test import gain

    return gain


def matched(m):
    match m.held:
        case Space(gain=gain):
            return gain


def with_default(gain=1.0):
    return gain


def fill(target, name="gain", value=2.0):
    return lambda m, patch: patch.setattr(target(m), name, value, raising=False)


def held(m):
    return m.held


# What the model holds, how it reads a factor, and a change to that.
READS = {
    "an import": (None, imported, fill(lambda _: sys.modules["settings_of_a_test"])),
    "a parameter's attribute": (
        None,
        lambda m: getattr(m.a.kernel, "gain", 1),
        fill(lambda m: m.a.kernel),
    ),
    "a module's new name": (
        types.ModuleType("own"),
        lambda m: getattr(m.held, "gain", 1),
        fill(held),
    ),
    "a pattern": (Space(gain=1.0), matched, fill(held)),
    "a format": (Space(gain=1.0), lambda m: float("{0.gain}".format(m.held)), fill(held)),  # noqa: UP030, UP032
    "a comparison": (Space(other=1), lambda m: 1 + (m.held == Space(other=1)), fill(held, "other")),
    "a long path": (
        Space(path="a.b.c.d.e", a=Space(b=Space(c=Space(d=Space(e=1.0))))),
        lambda m: functools.reduce(getattr, m.held.path.split("."), m.held),
        fill(lambda m: m.held.a.b.c.d, "e"),
    ),
    "a default": (
        None,
        lambda _: with_default(),
        fill(lambda _: with_default, "__defaults__", (2.0,)),
    ),
    "new code": (
        None,
        lambda _: with_default(),
        fill(lambda _: with_default, "__code__", (lambda _: 2).__code__),
    ),
    "a view": ({"gain": 1.0}, lambda m: sum(m.view), lambda m, _: m.held.update(gain=2.0)),
    "an order": (
        collections.OrderedDict(a=1.0, b=2.0),
        lambda m: next(iter(m.held.values())),
        lambda m, _: m.held.move_to_end("a"),
    ),
    "a layer's class": (
        nn.ReLU(),
        lambda m: m.held(m.b.bias + 2),
        fill(held, "__class__", nn.Tanh),
    ),
    "a replaced function": (
        nn.ReLU(),
        lambda m: m.held(m.b.bias + 2),
        fill(lambda _: F, "relu", F.silu),
    ),
    "a setting of PyTorch": (
        None,
        lambda _: 1 + torch.backends.mkldnn.enabled,
        lambda _, patch: patch.setattr(torch.backends.mkldnn, "enabled", False),
    ),
    "a transposed weight": (
        nn.Linear(4, 4),
        lambda _: 1,
        lambda m, _: setattr(m.held.weight, "data", m.held.weight.data.t()),
    ),
}


@pytest.mark.filterwarnings("ignore:voxen.compile")
@pytest.mark.parametrize("case", READS)
def test_a_change_is_followed(case, monkeypatch):
    value, read, change = READS[case]
    monkeypatch.setitem(sys.modules, "settings_of_a_test", types.ModuleType("settings_of_a_test"))
    sys.modules["settings_of_a_test"].gain = 1.0
    head = value if isinstance(value, nn.Linear) else nn.Identity()
    view = value.values() if isinstance(value, dict) else None
    model = Custom(lambda m, x: m.head(m.a(x).F) * read(m), held=value, head=head, view=view)
    compiled, x = voxen.compile(model), cloud("cpu")
    before = compiled(x)
    assert voxen.report(compiled).graphs == 1
    change(model, monkeypatch)
    torch.testing.assert_close(compiled(x), model(x))
    assert not torch.allclose(before, model(x))


def copying_without_gradient(m, x):
    hidden = m.a(x)
    with torch.no_grad():
        target = hidden.F.clone()
    return m.b(hidden).F - target


def catching(m, x):
    rows = m.a(x).F
    try:
        return rows[:0].max(0).values
    except IndexError:
        return rows


@functools.lru_cache
def ramp(count):
    return torch.arange(count)


def when(test):
    return lambda m, x: m.a(x).F * (2 if test(x) else 1)


FORWARDS = {
    "a copy without gradient": copying_without_gradient,
    "a caught error": catching,
    "a cached tensor": lambda m, x: m.a(x).F * ramp(4),
    "a new generator": lambda m, x: m.a(x).F + torch.rand(4, generator=torch.Generator()),
    "two kinds of dice": lambda m, x: F.dropout(voxen.ops.drop_path(m.a(x).F)),
    "a size": lambda m, x: m.a(x).F.view(x.F.shape[:1] + torch.Size([2, 2])),
    "the class of a size": when(lambda x: isinstance(x.F.shape, torch.Size)),
    "the class of a count": when(lambda x: type(len(x.F)) in (int, float)),
    "the class of features": when(lambda x: type(x.F) is x.F.__class__ is torch.Tensor),
    "the class of a class": when(lambda x: isinstance(type(x), type)),
}


@pytest.mark.filterwarnings("ignore:voxen.compile")
@pytest.mark.parametrize("case", FORWARDS)
def test_it_equals_eager_code(case):
    eager, compiled = with_compiled_copy(Custom(FORWARDS[case]), "cpu")
    for seed in range(2):
        assert_agree(*(observe(each, "", "cpu", seed=seed) for each in (compiled, eager)))


def test_detach_counts_where_gradients_are_switched_back_on():
    def forward(m, x):
        with torch.enable_grad():
            rows = m.a(x).F
            return rows * rows.detach()

    model, x = Custom(forward), cloud("cpu")
    with torch.no_grad():
        results = voxen.compile(model, strict=True)(x), model(x)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), model.a.kernel) for each in results)
    )


def test_a_write_to_an_array_is_kept():
    def forward(m, x):
        torch.from_numpy(m.count).add_(1)
        return m.a(x)

    model = Custom(forward, count=np.zeros(1))
    voxen.compile(model)(cloud("cpu"))
    assert model.count == 1


def test_frozen_weights_of_an_unregistered_layer_follow_loading():
    layer, x = conv(), cloud("cpu")
    model = Custom(lambda m, x: m.others[0](m.a(x)).F, others=[layer])
    compiled = voxen.compile(model, freeze=True)
    with torch.no_grad():
        compiled(x)
        layer.load_state_dict(conv().state_dict())
        torch.testing.assert_close(compiled(x), model(x))


@pytest.mark.parametrize("watch", [torch.Tensor.retain_grad, lambda t: t.register_hook(torch.neg)])
def test_the_gradient_of_an_inner_result_cannot_be_watched(watch):
    model = Custom(lambda m, x: ((hidden := m.a(x)).F, m.b(hidden).F), a=block())
    inner, last = voxen.compile(model)(cloud("cpu"))
    watch(last)
    last.sum().backward(retain_graph=True)
    watch(inner)
    with pytest.raises(RuntimeError, match="compile the layers before it"):
        (inner + last).sum().backward()


def test_what_a_loss_does_not_reach_is_left_alone():
    model, x = Custom(lambda m, x, y: (m.a(x).F, m.b(y).F)), cloud("cpu")
    y = like(x, torch.ones(200, 4, requires_grad=True))
    first, second = voxen.compile(model)(x, y)
    first.sum().backward(retain_graph=True)
    assert y.F.grad is None
    torch.optim.SGD(model.a.parameters(), 0.1).step()
    second.sum().backward()
    torch.testing.assert_close(y.F.grad, torch.autograd.grad(model.b(y).F.sum(), y.F)[0])
