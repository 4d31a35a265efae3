"""voxen.models.

stored/pointcept.json has what layout() and digest() gave for Pointcept's own classes (d74c646),
with its shuffles off, its sorts stable and its attention in float32.
"""

import copy
import json
import pickle
from pathlib import Path

import pytest
import torch
from pointcept_cases import (
    CONFIGS,
    LITEPT,
    M1,
    M2,
    M3,
    SPUNET,
    USUAL,
    digest,
    layout,
    scene,
    step,
    with_fixed_weights,
)
from support import same_bits
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.optim.swa_utils import update_bn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import voxen
from voxen import spconv

RECORDED = json.loads((Path(__file__).parent / "stored/pointcept.json").read_text())
RANDOM = {"drop_path": 0.3, "shuffle_orders": True, "proj_drop": 0.1}


def build(config, device="cpu"):
    return with_fixed_weights(voxen.models.build(config)).to(device)


def error(got, want):
    return ((got - want).norm() / want.norm()).item()


@pytest.mark.parametrize("name", CONFIGS)
def test_outputs_and_gradients_are_pointcepts(name, device):
    """A GPU's order of sums in float32 flips one of SpUNet's ReLUs, and with it a gradient."""
    is_fragile = device.type == "cuda" and name.startswith("spunet")
    model = build(CONFIGS[name], device).to(torch.float64 if is_fragile else torch.float32)
    assert layout(model) == RECORDED[name]["layout"]
    got, want = (
        torch.tensor(digest(model, CONFIGS[name], device)),
        torch.tensor(RECORDED[name]["digest"]),
    )
    torch.testing.assert_close(got / want[:, :1], want / want[:, :1], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize(("dtype", "unit"), [(torch.float16, 2**-11), (torch.bfloat16, 2**-8)])
def test_16_bits(name, dtype, unit, device):
    model, data = build(USUAL[name], device).eval(), scene(duplicates=30, device=device)
    want = step(model, data)
    got = step(model, data, torch.autocast(device.type, dtype)(model.forward))
    assert error(got[0], want[0]) < 16 * unit
    assert error(got[1], want[1]) < 4 * unit**0.5  # Rounding changes which rows are maxima.
    with torch.no_grad():
        result = model.to(dtype)(data | {"feat": data["feat"].to(dtype)})
    rows = getattr(result, "feat", result)
    assert rows.dtype is dtype
    assert error(rows.cpu().double().flatten(), want[0]) < 16 * unit


@pytest.mark.parametrize("config", [M1, M3 | {"jitter_coords": 1.2, "rescale_coords": 1.2}, LITEPT])
def test_chance_follows_the_seed_and_survives_checkpointing(config, device):
    model, data = build(config | RANDOM, device), scene(device=device)

    def seeded(seed, wrap=lambda each: each):
        torch.manual_seed(seed)
        twin = copy.deepcopy(model)
        return step(twin, data, wrap(twin))[:2]

    def recomputed(twin):
        return lambda given: checkpoint(
            lambda x: twin(given | {"feat": x}).feat, given["feat"], use_reentrant=False
        )

    assert same_bits(seeded(1), seeded(1))
    assert same_bits(seeded(1), seeded(1, recomputed))
    assert error(seeded(1)[0], seeded(2)[0]) > 0.01
    assert same_bits(step(model.eval(), data), step(build(config, device).eval(), data))


class Wrapper(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, data):
        return self.backbone(data)


@pytest.mark.parametrize("config", [M1, LITEPT, SPUNET])
@pytest.mark.parametrize("trains", [False, True])
def test_compiling_a_model_changes_nothing(config, trains, device):
    model, data = build(config, device).train(trains), scene(device=device)
    want, compiled = step(model, data), voxen.compile(model, strict=True)
    assert same_bits(step(model, data, compiled), want)
    assert voxen.report(compiled).graphs == 1
    with pytest.warns(UserWarning, match="leaves Wrapper eager.*graph of its own") as warned:
        assert same_bits(step(model, data, voxen.compile(Wrapper(model))), want)
    assert len(warned) == 1


def test_tools_that_cannot_see_into_the_graph_say_so():
    model, data = build(SPUNET).eval(), scene()
    with pytest.warns(UserWarning, match="leaves out this model"), FlopCounterMode(display=False):
        model(data)
    with pytest.raises(RuntimeError, match=r"use voxen\.export"):
        torch.export.export(model, (data,), strict=False)


@pytest.mark.parametrize("config", [M1, M2, M3, LITEPT, SPUNET])
def test_a_model_can_be_built_without_memory(config):
    model, data = build(config).eval(), scene()
    with torch.device("meta"):
        other = voxen.models.build(config).eval()
    other.to_empty(device="cpu").load_state_dict(model.state_dict())
    assert same_bits(step(other, data), step(model, data))


def test_items_do_not_see_each_other(device):
    model, data = build(LITEPT, device).eval(), scene((500, 300), device=device)
    first = {name: data[name][:500] for name in ("feat", "grid_coord")}
    alone = model(first | {"offset": data["offset"][:1]}).feat
    torch.testing.assert_close(model(data).feat[:500], alone, atol=1e-4, rtol=1e-4)


def test_points_may_come_with_a_grid_size_and_batch_indices():
    model, data = build(M1).eval(), scene()
    cells = data["grid_coord"] - data["grid_coord"].amin(0)
    other = {"coord": cells / 4, "grid_size": 0.25, "feat": data["feat"]}
    other["batch"] = torch.arange(3).repeat_interleave(torch.tensor([900, 20, 400]))
    result = model(other)
    assert torch.equal(result.feat, model(data | {"grid_coord": cells}).feat)
    assert result.offset.tolist() == [900, 920, 1320]


def test_changes_to_a_model_that_has_run_are_seen():
    model, data = build(M1).eval(), scene()
    before = step(model, data)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert same_bits(step(twin, data), before)

    def change(each):
        each.embedding.stem.norm.eps = 0.5
        each.enc.enc1.down.proj = with_fixed_weights(nn.Linear(24, 24))
        each.enc.enc2.block0.attn.qkv.weight.data.mul_(2)
        each.dec.dec0.up.proj[1].train()
        return each

    with torch.no_grad():
        assert torch.equal(change(model)(data).feat, change(build(M1).eval())(data).feat)
    model = build(M1).eval()
    model(data)
    after = step(change(model), data)
    assert error(after[0], before[0]) > 0.1
    assert same_bits(after, step(change(build(M1).eval()), data))


class OwnNorm(nn.BatchNorm1d):
    pass


EDITS = {
    "has a hook": lambda model: model.enc.enc0.block0.register_forward_hook(print),
    "block0 is a CheckpointWrapper": lambda model: setattr(
        model.enc.enc0, "block0", checkpoint_wrapper(model.enc.enc0.block0)
    ),
    "stem.act was added": lambda model: setattr(model.embedding.stem, "act", nn.ReLU()),
    "block1 was removed": lambda model: delattr(model.enc.enc0, "block1"),
    "norm is a OwnNorm": lambda model: setattr(model.embedding.stem, "norm", OwnNorm(24)),
    "another forward": lambda model: setattr(model.enc.enc1.down.proj, "forward", torch.relu),
    "conv has a window": lambda model: setattr(
        model.embedding.stem, "conv", spconv.SubMConv3d(4, 24, 3, dilation=2)
    ),
}


@pytest.mark.parametrize("words", EDITS)
@torch.no_grad()
def test_what_a_graph_cannot_run_is_refused(words):
    model, data = build(M1).eval(), scene((50,))
    model(data)
    EDITS[words](model)
    with pytest.raises((RuntimeError, TypeError, ValueError), match=words):
        model(data)


def test_patches_can_be_resized():
    model, data = build(M2).eval(), scene()
    model(data)
    for layer in model.modules():
        if hasattr(layer, "patch_size"):
            layer.patch_size = 16
    small = build(M2 | {"enc_patch_size": [16] * 5, "dec_patch_size": [16] * 4}).eval()
    assert torch.equal(model(data).feat, small(data).feat)


def test_running_statistics_can_be_averaged():
    model, scenes = build(SPUNET), [scene((size,)) for size in (300, 400, 500)]
    norm, means = model.conv_input[1], []
    for data in scenes:
        update_bn([data], model)
        means.append(norm.running_mean.clone())
    update_bn(scenes, model)
    torch.testing.assert_close(norm.running_mean, torch.stack(means).mean(0))


def test_an_empty_item_keeps_its_row(device):
    model, data = build(CONFIGS["spunet encoder"], device).eval(), scene((70, 40), device=device)
    rows = model(data | {"offset": data["offset"][[0, 0, 1]]})
    torch.testing.assert_close(rows[[0, 2]], model(data))
    assert not rows[1].any()


def test_pooled_levels_say_how_many_rows_each_has():
    point = build(M3 | {"enc_mode": True})(scene())
    assert torch.equal(point.idx_ptr.diff(), point.pooling_inverse.bincount())


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"type": "PT-v2m2"}, "PT-v2m2"),
        (M1 | {"enable_rpe": True}, "lacks the option enable_rpe"),
        (M1 | {"attn_drop": 0.1}, "lacks the option attn_drop"),
        (M2 | {"pdnorm_bn": True}, "no option pdnorm_bn"),
        (M1 | {"enc_num_head": (5, 2, 4, 4, 8)}, "24 channels are not 5 heads"),
        (M1 | {"stride": (2, 2)}, "stride has 2 values"),
        (M1 | {"order": ["peano"]}, "peano"),
        ({"type": "SpUNet-v1m1", "in_channels": 4}, "needs the option num_classes"),
    ],
)
def test_bad_options_are_named(config, words):
    with pytest.raises(ValueError, match=words):
        voxen.models.build(config)


def test_the_names_of_other_repositories():
    renamed = voxen.models.build(LITEPT | {"type": "LitePT", "cls_mode": True})
    assert layout(renamed) == layout(voxen.models.build(LITEPT | {"enc_mode": True}))
    assert layout(renamed) != layout(voxen.models.build(LITEPT))


def test_a_mask_hides_its_rows_whatever_they_hold(device):
    model = build(M2 | {"mask_token": True}).to(device).eval()
    data = scene(device=device)
    mask = data["feat"][:, 0] > 0.5
    want = model(data | {"mask": mask}).feat
    hidden = data["feat"].masked_fill(mask[:, None], torch.nan)
    assert torch.equal(model(data | {"mask": mask.byte(), "feat": hidden}).feat, want)
    for wrong, words in (mask.long(), "one bool"), (mask[:1], "has the shape"):
        with pytest.raises((TypeError, ValueError), match=words):
            model(data | {"mask": wrong})


@pytest.mark.parametrize(
    ("name", "edit", "words"),
    [
        ("offset", lambda offset: offset - 1, "offset ends with"),
        ("offset", lambda offset: offset[[1, 0, 2]], "offset falls"),
        ("grid_coord", lambda cells: cells - 1, "negative or beyond"),
        ("grid_coord", lambda cells: cells + 2**40, "negative or beyond"),
        ("grid_coord", lambda cells: cells / 2, "integers"),
        ("feat", lambda rows: rows[:, :3], "3 columns, expected 4"),
    ],
)
def test_bad_input_is_named(name, edit, words):
    data = scene()
    with pytest.raises((TypeError, ValueError), match=words):
        build(M1)(data | {name: edit(data[name])})
