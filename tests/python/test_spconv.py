"""spconv's tensors, keys, sequences, checkpoints and utilities."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import spconv.pytorch as spconv
import torch
from spconv.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id
from spconv.utils import (
    Point2VoxelCPU3d,
    VoxelGenerator,
    VoxelGeneratorV2,
    rbbox_intersection,
    rbbox_iou,
)
from support import python, sites
from torch import nn

import voxen


def tensor(device="cpu", rows=100, channels=4):
    features = torch.randn(rows, channels).to(device)
    return spconv.SparseConvTensor(features, sites(rows).to(device), np.array([8] * 3), 2)


def line(device, xs, values):
    indices = torch.tensor([[0, x] for x in xs], dtype=torch.int32, device=device)
    features = torch.tensor(values, dtype=torch.float32, device=device)[:, None]
    return spconv.SparseConvTensor(features.requires_grad_(), indices, [4], 1)


def with_weights(layer, values, device):
    layer.weight.data = torch.tensor(values, dtype=torch.float32).view_as(layer.weight)
    return layer.to(device)


def test_import_paths_of_both_versions():
    python(
        "-c",
        "import spconv; from spconv import SubMConv3d, SparseSequential\n"
        "assert float(spconv.__version__[2:]) == 3.8\n"
        "spconv.constants.SPCONV_USE_DIRECT_TABLE = False\n"
        "import spconv.pytorch as two; from spconv.pytorch import ops\n"
        "from spconv.pytorch.modules import is_spconv_module\n"
        "from spconv.pytorch.conv import SparseConvolution; from spconv.core import ConvAlgo\n"
        "assert isinstance(two.SubMConv3d(1, 1, 1), SubMConv3d)\n"
        "assert issubclass(SubMConv3d, two.SubMConv3d)\n"
        "assert issubclass(SubMConv3d, SparseConvolution)",
    )


def test_a_real_installation_comes_first(tmp_path):
    (tmp_path / "spconv/pytorch").mkdir(parents=True)
    (tmp_path / "spconv/__init__.py").write_text("")
    (tmp_path / "spconv/pytorch/__init__.py").write_text("REAL = True")
    script = f"import sys; sys.path.append({str(tmp_path)!r}); import spconv.pytorch as s"
    python("-c", script + "; import voxen.spconv as ours; assert s.REAL and ours.SubMConv3d")


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [(0, 2, "batch_size is 2"), (2, 8, "spatial_shape"), (3, -1, "from -1")],
)
def test_indices_out_of_range(column, value, message, device):
    x = tensor(device)
    x.indices[5, column] = value
    for use in (spconv.SubMConv3d(4, 4, 3).to(device), spconv.ToDense(), spconv.SparseMaxPool3d(2)):
        with pytest.raises(ValueError, match=rf"indices\[:, {column}\].*{message}"):
            use(x)


@pytest.mark.filterwarnings("ignore:voxen.compile.*not valid")
@pytest.mark.parametrize("run", [lambda model: model, voxen.compile], ids=["eager", "compiled"])
def test_indices_outside_the_shape_on_request(run, device, monkeypatch):
    x = line(device, [-1, 0, 3, 4, 9, 4], [1, 10, 100, 1000, 7, 0])
    layers = spconv.SubMConv1d(1, 1, 3, bias=False), spconv.SparseConv1d(1, 1, 3, 2, 1, bias=False)
    within, strided = (run(with_weights(each, [1, 2, 3], device)) for each in layers)
    with pytest.raises(ValueError, match="VOXEN_SPCONV_OUTSIDE=1"):
        within(x)
    monkeypatch.setenv("VOXEN_SPCONV_OUTSIDE", "1")
    assert within(x).features[:, 0].tolist() == [32, 21, 3200, 2100, 14, 100]
    assert strided(x).dense().flatten().tolist() == [21, 300]
    with pytest.raises(ValueError, match="outside"):
        x.dense()
    x.indices[0, 0] = 1
    with pytest.raises(ValueError, match="batch_size is 1"):
        within(x)


def test_a_layer_warns_where_most_indices_repeat(device, recwarn):
    layer, indices = spconv.SubMConv3d(1, 1, 3).to(device), sites(4000, side=20).to(device)
    for repeated, warns in (1200, False), (1400, True):
        rows = torch.cat([indices, indices[:repeated]])
        layer(spconv.SparseConvTensor(rows[:, :1].float(), rows, [20] * 3, 2))
        assert any("repeat an index" in str(each.message) for each in recwarn) == warns


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_edits_of_indices_and_shape_are_followed(mode, device):
    layer = spconv.SubMConv3d(4, 4, 3).to(device)
    with mode():
        x = spconv.SparseConv3d(4, 4, 2, 2).to(device)(tensor(device))
        before = layer(x).features
        x.indices[:, 1:] *= 2
        with pytest.raises(ValueError, match="spatial_shape"):
            layer(x)
        x.spatial_shape = [8] * 3
        alone = x.features @ layer.weight[:, 1, 1, 1].T + layer.bias
        torch.testing.assert_close(layer(x).features, alone)
        assert not torch.allclose(before, alone)
        fewer = x.replace_feature(x.features[:7])
        with pytest.raises(ValueError, match="7 rows"):
            layer(fewer)
        fewer.indices = x.indices[:7]
        torch.testing.assert_close(layer(fewer).features, alone[:7])


def test_duplicates(device):
    x = line(device, [1, 2, 1], [1, 10, 100])
    weights = [1, 2, 4]
    subm = with_weights(spconv.SubMConv1d(1, 1, 3, bias=False), weights, device)(x)
    assert subm.features.flatten().tolist() == [2 + 40, 1 + 20, 200 + 40]
    assert torch.autograd.grad(subm.features.sum(), x.features)[0].flatten().tolist() == [3, 10, 2]
    down = with_weights(
        spconv.SparseConv1d(1, 1, 3, 2, bias=False, indice_key="k"), weights, device
    )
    assert down(x).features.tolist() == [[202 + 40]]
    up = with_weights(spconv.SparseInverseConv1d(1, 1, 3, "k", bias=False), weights, device)(
        down(x)
    )
    assert up.features.flatten().tolist() == [484, 968, 484] and torch.equal(up.indices, x.indices)
    assert x.dense().flatten().tolist() == [0, 1, 10, 0]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([spconv.SubMConv3d(4, 4, 5, indice_key="subm")], r"'subm'.*\[3, 3, 3\].*\[5, 5, 5\]"),
        ([spconv.SubMConv3d(4, 4, 3, dilation=2, indice_key="subm")], "dilation"),
        ([spconv.SparseConv3d(4, 4, 3, indice_key="subm")], "submanifold.*regular"),
        ([spconv.SparseMaxPool3d(2), spconv.SubMConv3d(4, 4, 3, indice_key="subm")], "100 rows"),
        ([spconv.SparseInverseConv3d(4, 4, 3, "subm")], "regular layer or pool"),
        ([spconv.SparseInverseConv3d(4, 4, 3, "absent")], "'absent'"),
        (
            [spconv.SparseMaxPool3d(2, indice_key="k"), spconv.SparseInverseConv3d(4, 4, 3, "k")],
            "kernel_size",
        ),
        (
            [
                spconv.SparseMaxPool3d(2, indice_key="k"),
                spconv.SparseMaxPool3d(2),
                spconv.SparseInverseConv3d(4, 4, 2, "k"),
            ],
            "partner's sites",
        ),
        ([spconv.SparseConv3d(4, 4, 9)], "more padding"),
        ([spconv.SubMConv2d(4, 4, 3)], "2 spatial axes"),
        ([spconv.SubMConv3d(3, 4, 3)], "in_channels is 3"),
    ],
)
def test_misused_layers_name_the_cause(layers, message):
    model = spconv.SparseSequential(spconv.SubMConv3d(4, 4, 3, indice_key="subm"), *layers)
    with pytest.raises(ValueError, match=message):
        model(tensor())


def test_keys_travel_with_the_output_and_survive_copies(device):
    x, up = tensor(device), spconv.SparseInverseConv3d(4, 4, 3, "k").to(device)
    with torch.no_grad():
        coarse = spconv.SparseConv3d(4, 4, 3, 2, indice_key="k").to(device)(x)
    assert list(coarse.indice_dict) == ["k"] and not x.indice_dict
    for duplicate in (copy.copy(coarse), copy.deepcopy(coarse), pickle.loads(pickle.dumps(coarse))):
        assert torch.equal(up(duplicate).features, up(coarse).features)


def test_sequences_and_tables(device):
    layers = OrderedDict(conv=spconv.SubMConv3d(4, 6, 3), norm=nn.BatchNorm1d(6))
    model = spconv.SparseSequential(layers, relu=spconv.SparseReLU())
    model.add(spconv.ConcatTable().add(spconv.Identity()).add(spconv.SubMConv3d(6, 2, 1)))
    model.add(spconv.JoinTable())
    model.add(nn.Linear(8, 3), "linear")
    model.add(spconv.ToDense())
    model.add(nn.Flatten())
    assert len(model) == 8 and model[1] is layers["norm"] and model[-3] is model.linear
    x = tensor(device)
    got, given = model.to(device)(x), x.features
    h = model.conv(x)
    h.features = nn.functional.batch_norm(h.features, None, None, training=True).relu()
    h.features = model.linear(torch.cat([h.features, getattr(model[3], "1")(h).features], dim=1))
    torch.testing.assert_close(got, h.dense().flatten(1))
    assert x.features is given and not model(tensor(device, rows=0)).any()
    assert torch.equal(spconv.AddTable()([x, x + x]).features, x.features + 2 * x.features)


@pytest.mark.parametrize("order", [(1, 2, 3, 4, 0), (1, 2, 3, 0, 4)], ids=["1.x", "2.1"])
def test_old_checkpoints_load(order, monkeypatch):
    def model():
        sizes = [(4, 6, 3), (6, 6, (3, 1, 3)), (6, 6, 1), (6, 2, 1)]
        return spconv.SparseSequential(*(spconv.SubMConv3d(*size) for size in sizes))

    def saved(value):
        moved = value.permute(order) if value.ndim == 5 else value
        # Every version reads the elements of a size-1 kernel as [in, out].
        return value.reshape(moved.shape) if value.shape[1:4] == (1, 1, 1) else moved.contiguous()

    trained, fresh = model(), model()
    old = {name: saved(value) for name, value in trained.state_dict().items()}
    fresh.load_state_dict(old)
    torch.testing.assert_close(fresh.state_dict(), trained.state_dict(), rtol=0, atol=0)
    square, alone = model()[1], {"weight": old["1.weight"], "bias": old["1.bias"]}
    with pytest.raises(ValueError, match="SPCONV_SAVED_WEIGHT_LAYOUT"):
        square.load_state_dict(alone)
    monkeypatch.setattr(spconv.constants, "SAVED_WEIGHT_LAYOUT", "RSKC" if order[-1] else "RSCK")
    square.load_state_dict(alone)
    assert torch.equal(square.weight, trained[1].weight)


GRID = {"vsize_xyz": [0.5, 1, 2], "coors_range_xyz": [0, -2, 0, 4, 2, 4]}


def voxels_by_loop(points, most_voxels, most_points):
    members, ids = {}, []
    for point in points.tolist():
        cell = point[2] // 2, (point[1] + 2) // 1, point[0] // 0.5
        inside = all(0 <= at < size for at, size in zip(cell, (2, 4, 8), strict=True))
        if inside and (cell in members or len(members) < most_voxels):
            members.setdefault(cell, []).append(point)
        ids.append(list(members).index(cell) if cell in members else -1)
    kept = [rows[:most_points] for rows in members.values()]
    padded = [rows + [[0] * 4] * (most_points - len(rows)) for rows in kept]
    return padded, [list(cell) for cell in members], list(map(len, kept)), ids


@pytest.mark.parametrize(("count", "most_voxels"), [(400, 1000), (400, 20), (0, 5)])
def test_points_to_voxels(count, most_voxels, device):
    points = (torch.rand(count, 4) * 6 - torch.tensor([1, 3, 1, 0])).mul(64).round() / 64
    points[:3, 0] = torch.nan
    want = voxels_by_loop(points, most_voxels, 3)
    sizes = {"num_point_features": 4, "max_num_voxels": most_voxels, "max_num_points_per_voxel": 3}
    got = PointToVoxel(**GRID, **sizes, device=device).generate_voxel_with_id(points.to(device))
    assert tuple(part.tolist() for part in got) == want
    assert [part.dtype for part in got] == [torch.float32, torch.int32, torch.int32, torch.int64]
    counts = gather_features_by_pc_voxel_id(got[2], got[3]).tolist()
    assert counts == [want[2][at] if at >= 0 else 0 for at in want[3]]
    old = *GRID.values(), 3, most_voxels
    named = VoxelGeneratorV2(*old).generate(points.numpy())
    for parts in (
        VoxelGenerator(*old).generate(points.numpy()),
        [named[key] for key in ("voxels", "coordinates", "num_points_per_voxel")],
        [part.numpy() for part in Point2VoxelCPU3d(**GRID, **sizes).point_to_voxel(points)],
    ):
        assert tuple(part.tolist() for part in parts) == want[:3]


def rectangle(x, y, width, height, angle):
    corners = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) * [width / 2, height / 2]
    cosine, sine = np.cos(angle), np.sin(angle)
    return corners @ np.array([[cosine, sine], [-sine, cosine]]) + [x, y]


def test_overlap_of_rotated_boxes():
    square = np.array([rectangle(0, 0, 2, 2, 0)], np.float32)
    boxes = [(0, 0, 2, 2, 0), (0, 0, 2, 2, np.pi / 4), (1, 1, 2, 2, 0), (2, 0, 2, 2, 0)]
    boxes += [(0, 0, 1, 0.5, 1), (0, 0, 9, 9, 2), (7, 7, 1, 1, 1), (0, 0, 0, 0, 0)]
    others = np.array([rectangle(*box) for box in boxes], np.float32)
    common = np.array([4, 8 * (2**0.5 - 1), 1, 0, 0.5, 4, 0, 0])
    union = 4 + np.array([box[2] * box[3] for box in boxes]) - common
    near = np.ones((1, len(boxes)))
    for corners in (others, others[:, ::-1]):
        np.testing.assert_allclose(
            rbbox_intersection(square, corners, near, 0), [common], atol=1e-5
        )
        np.testing.assert_allclose(
            rbbox_iou(corners, square, near.T, 0).T, [common / union], atol=1e-5
        )
    assert not rbbox_iou(square, others, near / 2, 0.5).any()
