"""What a graph cannot hold runs between graphs or stays eager, and gives the eager result."""

import random
import warnings

import MinkowskiEngine as ME
import numpy as np
import pytest
import torch
from networks import Custom, assert_agree, block, conv, make_input, observe, with_compiled_copy
from support import UNet, cloud, like
from torch import nn
from torch.utils.checkpoint import checkpoint

import voxen


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


def swallowing(m, x):
    try:
        scale = x.F.max().item()
    except Exception:
        scale = 1
    return m.a(x) * scale


def counting(m, x):
    m.calls += 1
    return m.a(x) * m.calls


def counting_in_array(m, x):
    m.array[0] += 1
    return m.a(x) * float(m.array[0])


def comparing_keys(m, x):
    first, second = m.grow(x), m.grow(x)
    return first if first.coordinate_map_key == second.coordinate_map_key else second


def storing(m, x):
    m.kept["hidden"] = m.a(x)
    return m.b(m.kept["hidden"])


def without_gradient(m, x):
    with torch.no_grad():
        gate = m.b(x)
    return m.a(x) * gate


def replacing_input(m, x):
    x._F = x.F * 2
    return m.a(x)


def changing_mask(m, x):
    keep = m.score(x).F > 0
    view = keep.squeeze()
    keep &= m.score(x).F < 0.2
    return PRUNE(m.a(x), view)


PRUNE = ME.MinkowskiPruning()
# Before 2.2, checkpoint() looks at a source file first, which is refused as well.
CHECKPOINTED = "checkpointing" if torch.__version__ >= "2.2" else "may change unseen"
# Each with the graphs that it needs, or with the reason why it stays eager.
CASES = {
    "a branch on values": (lambda m, x: m.a(x) if x.F.sum() > 0 else m.b(x), 1),
    "a branch on rows": (lambda m, x: m.a(x) if x.F.shape[0] > 350 else m.b(x), 1),
    "the length": (lambda m, x: m.a(x) / len(x), 1),
    "coordinates": (lambda m, x: like(x, m.a(x).F + x.C[:, :1]), 1),
    "a call between layers": (lambda m, x: m.b(like(x, m.a(x).F.cumsum(0))), 2),
    "one of several channels": (lambda m, x: PRUNE(m.a(x), x.F[:, 0] > 0), 1),
    "a changed mask": (changing_mask, 2),
    "a returned mask": (lambda m, x: (m.a(x), m.score(x).F > 0), 1),
    "a mask as a factor": (lambda m, x: m.a(x).F * (m.score(x).F > 0), 1),
    "a computed factor": (lambda m, x: m.a(x) * m.b.bias.exp(), 1),
    "a swallowed error": (swallowing, "catches the errors"),
    "PyTorch's dice": (lambda m, x: m.a(x) * torch.rand(()).item(), 1),
    "no_grad": (without_gradient, 2),
    "detach": (lambda m, x: m.a(x).F * m.b(x).F.detach(), 1),
    "a changed input": (replacing_input, 1),
    "the merged rows": (lambda m, x: m.a(x).F[x.inverse_mapping][x.unique_index], 1),
    "a dense result": (lambda m, x: m.a(x).dense()[0], 1),
    "a branch on a result": (lambda m, x: m.b(x) if m.a(x).F.sum() > 0 else x, "has computed"),
    "a branch on a mask": (lambda m, x: m.a(x) * (m.score(x).F.squeeze() > 0).dim(), "squeeze"),
    "Python's dice": (lambda m, x: m.a(x) * random.random(), "random numbers"),
    "NumPy's dice": (lambda m, x: m.a(x) * float(np.random.rand()), "random numbers"),
    "a counter": (counting, "changes an attribute"),
    "a stored tensor": (storing, "changes an attribute"),
    "a custom gradient": (lambda m, x: Reverse.apply(m.a(x).F) * 2, "autograd function"),
    "checkpointing": (lambda m, x: checkpoint(m.a, x, use_reentrant=False), CHECKPOINTED),
    "generated keys": (comparing_keys, "key of a generated map"),
    "a counter in an array": (counting_in_array, "changes an attribute"),
}
EAGER = [case for case, (_, outcome) in CASES.items() if isinstance(outcome, str)]


def make(case):
    parts = {"a": block(), "grow": conv(expand_coordinates=True), "array": np.zeros(1)}
    return Custom(CASES[case][0], **parts, score=conv(4, 1), calls=0, kept={})


def compare(eager, compiled):
    results = {}
    for model in (compiled, eager):
        random.seed(0)
        np.random.seed(0)
        results[model] = [observe(model, "", "cpu", rows=300 + 40 * n, seed=n) for n in range(4)]
    assert_agree(results[compiled], results[eager])


@pytest.mark.parametrize("case", [case for case in CASES if case not in EAGER])
def test_it_runs_between_graphs(case):
    eager, compiled = with_compiled_copy(make(case), "cpu", strict=True)
    compare(eager, compiled)
    report = voxen.report(compiled)
    assert (report.graphs, report.eager_layers) == (CASES[case][1], 0)
    assert report.traces <= 1 + case.startswith("a branch")


@pytest.mark.filterwarnings("ignore:voxen.compile")
@pytest.mark.parametrize("case", EAGER)
def test_it_is_never_frozen(case):
    eager, compiled = with_compiled_copy(make(case), "cpu")
    with pytest.warns(UserWarning, match=f"leaves Custom eager(.|\n)*{CASES[case][1]}"):
        compare(eager, compiled)
    assert any(CASES[case][1] in reason for reason in voxen.report(compiled).reasons)


@pytest.mark.parametrize("case", EAGER)
def test_strict_raises(case):
    with pytest.raises(voxen.TraceError, match=CASES[case][1]):
        voxen.compile(make(case), strict=True)(cloud("cpu"))


def test_rows_that_do_not_fit_their_map_are_refused_in_every_call():
    model = Custom(lambda m, x: like(x, m.a(x).F[:200]))
    compiled = voxen.compile(model, strict=True)
    assert len(compiled(cloud("cpu", 200))) == 200
    with pytest.raises(ValueError, match="has 200 rows, but the coordinate map key has 300"):
        compiled(cloud("cpu", 300))


def test_the_report_names_the_submodule_and_the_line_once():
    def odd(m, x):
        return like(x, Reverse.apply(m.a(x).F))

    model = nn.Sequential(block(), nn.Sequential(Custom(odd, a=block()), block()))
    compiled = voxen.compile(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        out = [compiled(cloud("cpu")) for _ in range(3)][-1]
    (message,) = (str(each.message) for each in caught)
    line = odd.__code__.co_firstlineno + 1
    assert "'1.0'" in message and f"{__file__}:{line}: return like(x," in message
    assert "_Pass" in type(out.F.grad_fn).__name__  # The last block was compiled by itself.


def test_hooks_are_called():
    model, seen = UNet(), []
    compiled = voxen.compile(model)
    compiled.register_forward_hook(lambda *_: seen.append("root"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        compiled(cloud("cpu"))
    hook = model.stem[0].register_forward_hook(lambda _, __, out: seen.append(len(out.F)))
    with pytest.warns(UserWarning, match="hooks are registered, in its submodule 'stem.0'"):
        compiled(cloud("cpu", 30))
    assert seen == ["root", 30, "root"]
    hook.remove()
    assert "_Pass" in type(compiled(cloud("cpu")).F.grad_fn).__name__


def test_features_that_leave_by_a_side_door_are_real():
    kept = []
    model = Custom(lambda m, x: kept.append(m.a(x).F) or m.b(x))
    x = cloud("cpu")
    with pytest.warns(UserWarning, match="changes an attribute or a variable"):
        voxen.compile(model)(x)
    (features,) = kept
    assert torch.equal(features, model.a(x).F)


def test_a_type_test_on_an_argument_is_not_frozen():
    model = Custom(lambda m, x, flag: m.a(x) if isinstance(flag, set) else m.b(x))
    with pytest.raises(voxen.TraceError, match="argument of type set"):
        voxen.compile(model, strict=True)(cloud("cpu"), set())


def test_ever_changing_constants_end_the_tracing():
    model, x = Custom(lambda m, x, scale: m.a(x) * scale), cloud("cpu")
    compiled = voxen.compile(model)
    with pytest.warns(UserWarning, match="keep changing"):
        for scale in range(1, 20):
            torch.testing.assert_close(compiled(x, scale).F, model(x, scale).F)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.a(y := x.sparse()).F[x.inverse_mapping(y.coordinate_map_key)],
        lambda m, x: m.a(x.sparse()).features_at_coordinates(x.C + 0.5),
        lambda m, x: m.a(y := x.sparse()).features_at_coordinates(y.C),
    ],
)
def test_other_uses_of_a_field_run_eagerly(forward):
    model = Custom(forward).double()
    fields = [make_input("fields", "cpu")[0] for _ in range(2)]
    for field in fields:
        field.sparse(2)
    with pytest.warns(UserWarning, match="leaves Custom eager"):
        assert_agree(voxen.compile(model)(fields[0]), model(fields[1]))


@pytest.mark.filterwarnings("ignore:voxen.compile")
def test_mistakes_raise_what_they_raise_eagerly():
    compiled = voxen.compile(UNet())
    with pytest.raises(ValueError, match="3 channels"):
        compiled(cloud("cpu", channels=3))
    with pytest.raises(TypeError, match="dtype"):
        compiled(make_input("", "cpu")[0])
    with pytest.raises(TypeError, match="SparseTensor"):
        compiled(torch.zeros(5, 4))
    with pytest.raises(TypeError, match="Module"):
        voxen.compile(lambda x: x)
