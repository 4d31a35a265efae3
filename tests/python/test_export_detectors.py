"""Detection backbones in model files: their grids, named outputs and dense maps."""

import json
import subprocess
from pathlib import Path

import MinkowskiEngine as ME
import numpy as np
import pytest
import spconv.pytorch as spconv
import torch
from conftest import skip
from spconv.pytorch.utils import PointToVoxel
from support import python
from torch import nn

import voxen

GRID = {
    "size": [0.25, 0.2, 0.5],
    "range": [0, -3.2, -2, 6, 3.2, 2],
    "axes": "zyx",
    "max_points": 3,
    "max_voxels": 900,
}
FEATURES = ["x", "y", "z", "intensity"]
SHAPE = [9, 32, 24]


def compress_height(x):
    n, c, d, h, w = (dense := x.dense()).shape
    return dense.view(n, c * d, h, w)


class Backbone(nn.Module):
    def __init__(self, finish=compress_height):
        super().__init__()
        self.finish = finish
        self.stem = spconv.SubMConv3d(4, 8, 3)
        self.down = spconv.SparseSequential(
            spconv.SparseConv3d(8, 16, 3, 2, 1),
            nn.BatchNorm1d(16),
            nn.ReLU(),
            spconv.SparseConv3d(16, 6, (3, 1, 1), (2, 1, 1)),
        )

    def forward(self, batch):
        x = spconv.SparseConvTensor(
            batch["voxel_features"], batch["voxel_coords"].int(), SHAPE, batch["batch_size"]
        )
        fine = self.stem(x)
        batch.update(levels={"fine": fine}, stride=2, map=self.finish(self.down(fine)))
        return batch


def scan(count, seed=0):
    """Some points are outside the grid, and many share a voxel."""
    points = torch.rand(count, 4, generator=torch.Generator().manual_seed(seed)) ** 3
    return points * torch.tensor([8, 8, 5, 1]) - torch.tensor([0.1, 3.3, 2.1, 0])


def batch_of(points, batch_size=1):
    limits = GRID["max_voxels"], GRID["max_points"]
    voxels, cells, counts = PointToVoxel(GRID["size"], GRID["range"], 4, *limits)(points)
    return {
        "voxel_features": voxels.sum(1) / counts[:, None],
        "voxel_coords": nn.functional.pad(cells, (1, 0)).float(),
        "batch_size": batch_size,
    }


def tensor_of(batch, device="cpu"):
    return ME.SparseTensor(batch["voxel_features"], batch["voxel_coords"].int(), device=device)


@pytest.fixture
def exported(tmp_path):
    model = Backbone().eval()
    voxen.export(model, tmp_path / "m", batch_of(scan(100), 2), grid=GRID, features=FEATURES)
    return model, tmp_path / "m"


def test_ports_keep_names_strides_and_shapes_through_a_second_export(exported, tmp_path):
    loaded = voxen.load(exported[1])
    assert [tuple(port) for port in (*loaded.inputs, *loaded.outputs)] == [
        ("voxel_features", (1, 1, 1), (9, 32, 24), "sparse", ()),
        ("levels.fine", (1, 1, 1), (9, 32, 24), "sparse", ()),
        ("map", (4, 2, 2), (2, 16, 12), "channels_first", (12, 16, 12)),
    ]
    assert loaded.info["grid"] == GRID
    voxen.export(loaded, tmp_path / "second", **loaded.info)
    assert (tmp_path / "second").read_bytes() == exported[1].read_bytes()
    described = json.loads(python("-m", "voxen", "info", exported[1], "--json"))
    assert described["outputs"][1]["dense"] == [12, 16, 12]
    assert described["grid"]["axes"] == "zyx"


@pytest.mark.parametrize(
    "finish",
    [
        compress_height,
        lambda x: x.dense(),
        lambda x: x.dense().flatten(1, 2).contiguous(),
        lambda x: x.dense(channels_first=False).reshape(x.batch_size, -1, 6),
    ],
)
def test_a_loaded_model_gives_the_dense_map(finish, device, tmp_path):
    model = Backbone(finish).eval()
    voxen.export(model, tmp_path / "m", batch_of(scan(100)))
    loaded, batch = voxen.load(tmp_path / "m", device), batch_of(scan(2000, 1), 3)
    x = tensor_of(batch, device)
    want = model(batch)["map"]
    torch.testing.assert_close(loaded(x, batch_size=3)[1].cpu(), want)
    torch.testing.assert_close(loaded(x)[1].cpu(), want[:1])
    with pytest.raises(ValueError, match="batch_size is 0"):
        loaded(x, batch_size=0)


@pytest.mark.parametrize(
    "finish",
    [
        lambda x: x.dense().permute(0, 2, 1, 3, 4),
        lambda x: x.dense().transpose(3, 4).contiguous(),
        lambda x: x.dense()[:, :3],
        lambda x: x.dense().sum(2),
        lambda x: x.dense().mul_(2),
        lambda x: x.dense().view(-1, 12),
        lambda x: x.dense()[:1],
        lambda x: x.dense().transpose(0, 1).reshape(1, -1),
        lambda x: spconv.SparseConvTensor(x.features, x.indices // 2, SHAPE, 1).dense(),
        lambda x: spconv.SparseConvTensor(x.features, x.indices // 2, SHAPE, 1),
    ],
)
@pytest.mark.parametrize("is_returned", [False, True])
@pytest.mark.filterwarnings("error")
def test_other_work_on_the_map_is_refused_or_named(finish, is_returned, tmp_path):
    class Returning(Backbone):
        def forward(self, batch):
            return super().forward(batch)["map"]

    model = (Returning if is_returned else Backbone)(finish).eval()
    with pytest.raises((voxen.TraceError, UserWarning), match=r"cannot be exported|lack map"):
        voxen.export(model, tmp_path / "m", batch_of(scan(100)))


def test_indices_that_the_model_assigns_are_refused(tmp_path):
    def transposed(x):
        x.indices = x.indices[:, [0, 3, 2, 1]]
        return x

    with pytest.raises(voxen.TraceError, match="coordinates that it has computed"):
        voxen.export(Backbone(transposed), tmp_path / "m", batch_of(scan(100)))


def test_indices_may_be_assigned_again(tmp_path):
    def copied(x):
        x.indices = x.indices.int().clone()
        return x

    model, batch = Backbone(copied).eval(), batch_of(scan(100))
    voxen.export(model, tmp_path / "m", batch)
    got = voxen.load(tmp_path / "m")(tensor_of(batch))[-1]
    assert torch.equal(got.C, model(batch)["map"].indices)


def test_a_result_that_no_layer_reads_keeps_its_shape(tmp_path):
    voxen.export(Backbone(lambda x: x), tmp_path / "m", batch_of(scan(100)))
    assert voxen.load(tmp_path / "m").outputs[-1].spatial_shape == (2, 16, 12)


def test_a_stored_tensor_at_other_indices_is_reported(tmp_path):
    class Moving(Backbone):
        def forward(self, batch):
            fine = super().forward(batch)["levels"]["fine"]
            batch["moved"] = spconv.SparseConvTensor(fine.features, fine.indices * 2, [64] * 3, 1)
            return batch

    with pytest.warns(UserWarning, match="lack moved"):
        voxen.export(Moving(), tmp_path / "m", batch_of(scan(100)))


def test_a_returned_parameter_is_reported(tmp_path):
    class Scaled(Backbone):
        def forward(self, batch):
            return {"scale": next(self.parameters()), "map": super().forward(batch)["map"]}

    with pytest.warns(UserWarning, match="lack scale,"):
        voxen.export(Scaled(), tmp_path / "m", batch_of(scan(100)))
    assert voxen.load(tmp_path / "m").outputs[0].name == "map"


@pytest.mark.parametrize(
    "finish",
    [
        lambda x: x if x.batch_size == 1 else x.replace_feature(x.features.relu()),
        lambda x: x.replace_feature(x.features / x.batch_size),
    ],
)
def test_a_batch_size_that_the_file_keeps_is_reported(finish, tmp_path, recwarn):
    batch = batch_of(scan(100), 2)
    voxen.export(Backbone(), tmp_path / "m", dict(batch))
    assert not recwarn
    with pytest.warns(UserWarning, match="value of batch_size"):
        voxen.export(Backbone(finish), tmp_path / "m", batch)


def test_work_around_forward_is_reported(tmp_path):
    class Called(Backbone):
        def __call__(self, batch):
            return super().__call__(batch)["map"] * 2

    hooked = Backbone()
    hooked.register_forward_pre_hook(lambda *_: None)
    for model, words in (Called(), "Called's __call__"), (hooked, "Backbone's hooks"):
        with pytest.warns(UserWarning, match=words):
            voxen.export(model, tmp_path / "m", batch_of(scan(100)))


def test_conversions_of_the_input_export_only_if_they_change_nothing(tmp_path):
    class Converting(Backbone):
        def forward(self, batch):
            features = self.cast(batch["voxel_features"])
            return super().forward(batch | {"voxel_features": features})["map"]

    model, batch = Converting().eval(), batch_of(scan(100))
    model.cast = lambda features: features.float().contiguous()
    voxen.export(model, tmp_path / "m", batch)
    torch.testing.assert_close(voxen.load(tmp_path / "m")(tensor_of(batch)), model(batch))
    for dtype in torch.int32, torch.bfloat16:
        model.cast = lambda features, dtype=dtype: features.to(dtype).float()
        with pytest.raises(voxen.TraceError):
            voxen.export(model, tmp_path / "m", batch)


def test_a_limit_for_each_mode_is_named(tmp_path):
    grid, batch = GRID | {"max_voxels": (900, 1200)}, batch_of(scan(100))
    with pytest.raises(TypeError, match="max_voxels"):
        voxen.export(Backbone(), tmp_path / "m", batch, grid=grid, features=FEATURES)


def test_outputs_that_get_one_name_are_reported(tmp_path):
    class Twins(Backbone):
        def forward(self, batch):
            made = super().forward(batch)
            return {"levels.fine": made["map"], "levels": made["levels"]}

    with pytest.warns(UserWarning, match="2 outputs get the name 'levels.fine'"):
        voxen.export(Twins().eval(), tmp_path / "m", batch_of(scan(100)))


def test_a_tensor_that_the_model_builds_is_held_to_its_shape(exported):
    batch = batch_of(scan(100))
    batch["voxel_coords"][5, 1] = SHAPE[0]
    with pytest.raises(ValueError, match="beyond the spatial shape"):
        voxen.load(exported[1])(tensor_of(batch))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {**GRID, "axes": "xyz"}}, r"\[24, 32, 8\] voxels"),
        ({"grid": {**GRID, "range": [0, 0, 0, 6, 6, 4.25 + 1]}}, r"\[11, 30, 24\] voxels"),
        ({"grid": {**GRID, "axes": "zzx"}}, "axes such as"),
        ({"grid": {**GRID, "size": [0, 1, 1]}}, "positive size"),
        ({"grid": {**GRID, "max_point": 5}}, "max_point'"),
        ({"grid": GRID, "voxel_size": 0.1}, "its own voxel sizes"),
    ],
)
def test_a_wrong_grid_is_refused(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        voxen.export(Backbone(), tmp_path / "m", batch_of(scan(9)), features=FEATURES, **options)


def test_the_example_takes_raw_points_to_the_dense_map(exported, tmp_path):
    program = Path(voxen.__file__).parents[3] / "examples/detect"
    if not program.exists():
        skip(f"{program} is missing: run the tests on a build folder's package")
    model, path = exported
    scans = [scan(count, count) for count in (700, 20000, 1)]
    assert len(batch_of(scans[1])["voxel_coords"]) == GRID["max_voxels"]
    for index, points in enumerate(scans):
        points.numpy().tofile(tmp_path / f"{index}.bin")
    written = subprocess.check_output([program, path, "map", *sorted(tmp_path.glob("*.bin"))])
    want = torch.cat([model(batch_of(points))["map"] for points in scans])
    got = torch.from_numpy(np.frombuffer(written, np.float32).copy())
    torch.testing.assert_close(got.view(want.shape), want)
