"""Model files, written from PyTorch and read back by it and by the command."""

import json
import struct
import subprocess
from pathlib import Path

import MinkowskiEngine as ME
import numpy as np
import pytest
import spconv.pytorch as spconv
import torch
from conftest import skip
from networks import MODELS, Custom, assert_agree, block, make_input, observe, tensors_in
from support import UNet, cloud, python, sites

import voxen


def features_in(result):
    return [each for each in tensors_in(result) if each.dtype is torch.float64]


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_gives_the_eager_outputs(name, device, tmp_path):
    model = MODELS[name]().double().to(device)
    observe(model, name, device)  # Moves the running statistics.
    needs_example = name in ("detector", "functions", "fields")
    voxen.export(model, tmp_path / "m", make_input(name, device)[0] if needs_example else None)
    assert model.training
    argument, features = make_input(name, device, rows=400, seed=5)
    x = ME.SparseTensor(features, argument["indices"].int()) if name == "detector" else argument
    want = features_in(model.eval()(make_input(name, device, rows=400, seed=5)[0]))
    got = features_in(voxen.load(tmp_path / "m", device)(x))
    assert_agree(got, want[1:] if name == "detector" else want)


def test_a_loaded_model_has_the_same_names_and_trains_alike(device, tmp_path):
    model = UNet().double().to(device)
    voxen.export(voxen.compile(model), tmp_path / "m")
    loaded = voxen.load(tmp_path / "m", device).train()
    got, want = (observe(each, "", device) for each in (loaded, model))
    statistics = {name: value for name, value in want[3].items() if "running" in name}
    assert_agree(got, (*want[:3], statistics))
    compiled = voxen.compile(voxen.load(tmp_path / "m", device).train(), strict=True)
    assert_agree(observe(compiled, "", device), got)


INFO = {
    "voxel_size": 0.25,
    "features": [
        "one",
        {"source": "z", "scale": 0.5},
        "intensity",
        {"source": "height", "cell_size": 4},
    ],
    "classes": ["a", "b", "c", "d", {"name": "é", "color": "#102030", "codes": [40, 44]}],
    "ignored_codes": [99],
}


def test_the_information_and_a_second_export_are_unchanged(tmp_path):
    voxen.export(UNet(), tmp_path / "first", **INFO)
    loaded = voxen.load(tmp_path / "first")
    assert loaded.info["classes"][4] == INFO["classes"][4]
    assert loaded.info["features"][2] == {
        "source": "field",
        "field": "intensity",
        "offset": 0,
        "scale": 1,
    }
    voxen.export(loaded, tmp_path / "second", **loaded.info)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_the_unit_density_and_ranges_survive_a_second_export(tmp_path):
    data = {"unit": 0.3048, "density": [2, 3], "ranges": [[0, 0], [0, 0], [-5, 900], [0, 0]]}
    voxen.export(UNet(), tmp_path / "first", **INFO, data=data)
    loaded = voxen.load(tmp_path / "first")
    assert loaded.info["data"] == data
    voxen.export(loaded, tmp_path / "second", **loaded.info)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert b'"voxen.format":"2"' in (tmp_path / "second").read_bytes()
    with pytest.raises(ValueError, match="each of the 4 features"):
        voxen.export(loaded, tmp_path / "third", **INFO, data={"ranges": [[0, 1]]})


@pytest.mark.parametrize("takes_field", [False, True])
def test_the_command_segments_as_pytorch_does(takes_field, tmp_path):
    unet = UNet(2).eval()
    torch.nn.init.zeros_(unet.head.bias)
    model = Custom(lambda m, x: m.unet(x.sparse()).interpolate(x), unet=unet)
    options = {"voxel_size": 0.5, "features": ["z", "intensity"], "classes": list("abcde")}
    points = (torch.rand(3000, 4) * 8).mul(64).round().div(64)
    points.numpy().tofile(tmp_path / "scan.bin")
    field = ME.TensorField(
        points[:, 2:], ME.utils.batched_coordinates([points[:, :3] * 2], dtype=torch.float32)
    )
    voxen.export(
        model if takes_field else unet, tmp_path / "m", field if takes_field else None, **options
    )
    command = "segment", tmp_path / "m", tmp_path / "scan.bin", "--out", tmp_path / "out.label"
    python("-m", "voxen", *command, "--device", "cpu")
    want = (model(field) if takes_field else unet(field.sparse()).slice(field)).F.argmax(1)
    assert len(want.unique()) > 1
    assert np.fromfile(tmp_path / "out.label", "<u4").tolist() == want.tolist()


def test_the_command_refuses_a_model_with_a_spatial_shape(root, tmp_path):
    bounded = voxen.load(root / "tests/python/stored/format-1-geometries.safetensors")
    voxen.export(bounded, tmp_path / "m", voxel_size=1, features=["one"] * 4, classes=["a", "b"])
    torch.randn(50, 4).numpy().tofile(tmp_path / "scan.bin")
    with pytest.raises(AssertionError, match="fixed spatial shape"):
        python("-m", "voxen", "segment", "m", "scan.bin", "--out", "out.ply", cwd=tmp_path)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("beyond", [-1, 6])
def test_a_cloud_beyond_the_exported_shape_is_refused(dims, beyond, device, tmp_path):
    down, same = (getattr(spconv, f"{name}{dims}d") for name in ("SparseConv", "SubMConv"))
    indices = sites(30, dims, side=6)
    x = spconv.SparseConvTensor(torch.randn(30, 4), indices, [6] * dims, 2)
    moved = indices.clone()
    moved[7, -1] = beyond
    inside, outside = (
        ME.SparseTensor(x.features, each, device=device) for each in (indices, moved)
    )
    voxen.export(model := down(4, 4, 2, 2), tmp_path / "m", x)
    loaded = voxen.load(tmp_path / "m", device)
    torch.testing.assert_close(loaded(inside).F.cpu(), model(x).features)
    with pytest.raises(ValueError, match="beyond the spatial shape"):
        loaded(outside)
    voxen.export(same(4, 4, 3), tmp_path / "m", x)
    assert len(voxen.load(tmp_path / "m", device)(outside).F) == 30


def test_stored_files_give_their_recorded_outputs(root, device):
    """Never write these files again: add one for each new format version."""
    files = sorted((root / "tests/python/stored").glob("format-*.safetensors"))
    assert files
    for path in files:
        recorded = json.loads(path.with_suffix(".json").read_text())
        coordinates, features = (torch.tensor(recorded[key]) for key in ("coordinates", "features"))
        model = voxen.load(path, device)
        kind = ME.TensorField if coordinates.is_floating_point() else ME.SparseTensor
        got = model(kind(features, coordinates, device=device))
        assert model.info == recorded["info"]
        want = [torch.tensor(each, device=device) for each in recorded["outputs"]]
        torch.testing.assert_close(
            [getattr(each, "F", each) for each in got], want, rtol=1e-4, atol=1e-5
        )


def test_damaged_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "m"
    voxen.export(block(), path)
    whole = path.read_bytes()
    assert b'"voxen.format":"1"' in whole
    cases = {
        whole[:-1] + bytes([whole[-1] ^ 1]): "damaged",
        whole[: len(whole) // 2]: str(path),
        struct.pack("<Q", 2**60) + whole[8:]: str(path),
        whole.replace(b'"voxen.format":"1"', b'"voxen.format":"9"'): "version 9",
    }
    for data, message in cases.items():
        path.write_bytes(data)
        with pytest.raises((ValueError, RuntimeError), match=message):
            voxen.load(path)
    torch.save({}, path)
    with pytest.raises(ValueError, match=str(path)):
        voxen.load(path)
    with pytest.raises(OSError, match="absent"):
        voxen.load(tmp_path / "absent")


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (Custom(lambda m, x: m.a(x).F.cumsum(1)), {}, voxen.TraceError, "test_export.py:"),
        (
            Custom(lambda m, x: m.n(m.a(x)), n=ME.MinkowskiBatchNorm(4, track_running_stats=False)),
            {},
            voxen.TraceError,
            "no running statistics",
        ),
        (ME.MinkowskiLinear(4, 4), {}, ValueError, "give an example"),
        (UNet(), {"voxel_size": 1}, ValueError, "go together"),
        (UNet(), {"voxel_size": 1, "features": ["z"]}, ValueError, "features"),
        (UNet(), {"classes": ["a"]}, ValueError, "classes"),
        (UNet(), {"classes": [{"nmae": "a"}]}, ValueError, "nmae"),
    ],
)
def test_a_refused_export_leaves_the_file_alone(model, options, error, message, tmp_path):
    (tmp_path / "m").write_text("before")
    with pytest.raises(error, match=message):
        voxen.export(model, tmp_path / "m", **options)
    assert (tmp_path / "m").read_text() == "before"


def test_a_loaded_model_checks_its_input(tmp_path):
    voxen.export(block(), tmp_path / "m")
    loaded = voxen.load(tmp_path / "m")
    with pytest.raises(TypeError, match="takes 1"):
        loaded()
    with pytest.raises(ValueError, match="3"):
        loaded(cloud("cpu", channels=3))
    with pytest.raises(ValueError, match="axes"):
        loaded(cloud("cpu", rows=20, dims=2))
    field = make_input("fields", "cpu", dtype=torch.float32)[0]
    with pytest.raises(TypeError, match="must be a SparseTensor"):
        loaded(field)
    voxen.export(MODELS["fields"](), tmp_path / "m", field)
    with pytest.raises(TypeError, match="must be a TensorField"):
        voxen.load(tmp_path / "m")(cloud("cpu"))


def test_the_example_runs_from_c(root, tmp_path):
    program = Path(voxen.__file__).parents[3] / "examples/label"
    if not program.exists():
        skip(f"{program} is missing: run the tests on a build folder's package")
    report = python(root / "examples/deploy/export_minkunet.py", tmp_path, "--steps", 25)
    assert float(report.split()[-1].rstrip("%")) > 95
    command = [program, tmp_path / "model.safetensors", *[tmp_path / "scan.npy"] * 2]
    assert subprocess.check_output(command, text=True) == 2 * (tmp_path / "labels.txt").read_text()
