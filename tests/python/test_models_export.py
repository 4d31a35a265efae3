"""The ways from voxen.models to model files, and between Pointcept and those models."""

import subprocess
from pathlib import Path

import MinkowskiEngine as ME
import numpy as np
import pytest
import torch
from conftest import skip
from pointcept_cases import LITEPT, M1, M2, ORDERS, SPUNET, USUAL, scene, with_fixed_weights
from support import need_pytorch, python

import voxen


def segmentor(backbone, width, classes=5):
    head = {"type": "DefaultSegmentorV2", "num_classes": classes, "backbone_out_channels": width}
    return head | {"backbone": backbone}


def on_sites(data, *names):
    batch = torch.bucketize(torch.arange(len(data["feat"])), data["offset"], right=True)
    sites = torch.cat([batch[:, None], data["grid_coord"]], 1).int()
    first = ME.SparseTensor(data[names[0]], sites)
    place = {
        "coordinate_map_key": first.coordinate_map_key,
        "coordinate_manager": first.coordinate_manager,
    }
    return first, *(ME.SparseTensor(data[name], **place) for name in names[1:])


@pytest.mark.parametrize("name", USUAL)
def test_a_file_gives_the_models_outputs(name, tmp_path):
    model, data = with_fixed_weights(voxen.models.build(USUAL[name])), scene()
    voxen.export(model, tmp_path / "m")
    want = model.eval()(data)
    got = voxen.load(tmp_path / "m")(*on_sites(data, "feat", *["coord"] * (name == "m3")))
    torch.testing.assert_close(got.F, getattr(want, "feat", want))


@pytest.mark.parametrize("given", [None, False])
def test_a_file_records_how_voxels_are_counted(given, tmp_path):
    model = voxen.models.build(SPUNET)
    voxen.export(model, tmp_path / "m", voxel_size=1, features=["x"] * 4, from_lowest=given)
    loaded = voxen.load(tmp_path / "m")
    voxen.export(loaded, tmp_path / "again", **loaded.info)
    assert (b'"voxen.format":"3"' in (tmp_path / "again").read_bytes()) == (given is None)


def test_the_head_of_an_encoder_sees_every_level():
    backbone = M2 | {"enc_mode": True}
    model = with_fixed_weights(voxen.models.build(segmentor(backbone, sum(M2["enc_channels"]))))
    point = model.backbone(scene())
    rows = point.feat
    while "pooling_parent" in point:
        rows, point = (
            torch.cat([point.pooling_parent.feat, rows[point.pooling_inverse]], 1),
            point.pooling_parent,
        )
    torch.testing.assert_close(model(scene())["seg_logits"], model.seg_head(rows))


def write_scan(path):
    """One point in the middle of each voxel of 0.25, on both sides of the origin."""
    data = scene((1500,))
    data["grid_coord"] -= data["grid_coord"].amin(0)
    data["feat"] = torch.cat([(data["grid_coord"] - 7.5) / 4, data["feat"][:, :1].sigmoid()], 1)
    data["feat"].numpy().tofile(path)
    return data


@pytest.mark.parametrize(
    ("network", "backbone", "width"),
    [
        ("litept", {"type": "LitePT-v1"}, 72),
        (
            "ptv3",
            {
                "type": "PT-v3m1",
                "order": ORDERS,
                "enc_patch_size": [1024] * 5,
                "dec_patch_size": [1024] * 4,
            },
            64,
        ),
    ],
)
def test_the_commands_networks_are_pointcepts(network, backbone, width, tmp_path):
    data = write_scan(tmp_path / "a.bin")
    np.where(data["feat"][:, 2] > -1, 6, 2).astype("u4").tofile(tmp_path / "a.label")
    files = "--train", tmp_path / "a.bin", "--val", tmp_path / "a.bin", "--out", tmp_path / "m"
    python("-m", "voxen", "train", *files, "--network", network, "--steps", 1, "--device", "cpu")
    loaded = voxen.load(tmp_path / "m")
    channels = len(loaded.info["features"])
    model = voxen.models.build(segmentor(backbone | {"in_channels": channels}, width, 2))
    voxen.export(model, tmp_path / "twin")
    twin = voxen.load(tmp_path / "twin")
    twin.load_state_dict(loaded.state_dict())
    x = on_sites(data | {"feat": torch.randn(1500, channels)}, "feat")
    assert torch.equal(loaded(*x).F, twin(*x).F)


@pytest.mark.parametrize(
    "config",
    [
        segmentor(M1, 24),
        segmentor(LITEPT, 18),
        {"type": "DefaultSegmentor", "backbone": SPUNET | {"num_classes": 5}},
    ],
)
def test_a_checkpoint_reaches_the_command(config, root, tmp_path):
    need_pytorch("2.6", "the script")
    model = with_fixed_weights(voxen.models.build(config)).eval()
    weights = {f"module.{name}": value for name, value in model.state_dict().items()}
    torch.save({"state_dict": weights, "best_metric_value": np.float64(0.5)}, tmp_path / "best.pth")
    steps = [
        {"type": "RandomScale", "scale": [0.5, 0.5]},
        {"type": "GridSample", "grid_size": 0.125},
        {"type": "RandomScale", "scale": [2, 2]},
        {"type": "Collect", "feat_keys": ("coord", "strength")},
    ]
    data_set = {"names": list("abcde"), "val": {"type": "SemanticKITTIDataset", "transform": steps}}
    (tmp_path / "config.py").write_text(f"model = {config | {'criteria': [{}]}}\ndata = {data_set}")
    python(root / "examples/deploy/export_pointcept.py", "config.py", "best.pth", "m", cwd=tmp_path)

    want = model(write_scan(tmp_path / "scan.bin"))["seg_logits"].argmax(1).tolist()
    assert len(set(want)) > 1
    python(
        "-m",
        "voxen",
        "segment",
        "m",
        "scan.bin",
        "--out",
        "out.label",
        "--device",
        "cpu",
        cwd=tmp_path,
    )
    assert np.fromfile(tmp_path / "out.label", "u4").tolist() == want
    program = Path(voxen.__file__).parents[3] / "examples/label"
    if not program.exists():
        skip(f"{program} is missing: run the tests on a build folder's package")
    names = subprocess.check_output([program, "m", "scan.bin"], text=True, cwd=tmp_path).split()
    assert names == ["abcde"[each] for each in want]

    scan = np.fromfile(tmp_path / "scan.bin", "f4")
    np.concatenate([np.float32([0, np.nan, 0, 0]), scan]).tofile(tmp_path / "holed.bin")
    command = [program.with_name("sensor"), "m", "holed.bin"]
    assert subprocess.check_output(command, text=True, cwd=tmp_path).split()[::2] == [
        "skipped",
        *names,
    ]
