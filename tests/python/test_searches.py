"""Searches among points, in voxen.ops and under the names of pointops and torch_cluster."""

import itertools

import pytest
import torch

from voxen import ops, pointops, torch_cluster

STARTS, QUERY_STARTS = [0, 900, 900, 903, 1500], [0, 200, 210, 220, 400]


def lattice(rows, axes=3):
    """Whole numbers, whose distances are exact and often equal."""
    return torch.randint(-9, 9, (rows, axes)).float()


def batch_of(starts):
    return torch.repeat_interleave(torch.tensor(starts).diff())


def squared(queries, points):
    return (queries[:, None] - points).square().sum(-1)


def by_sorting(points, queries, k, radius=torch.inf, first=False):
    distances = squared(queries, points)
    distances[batch_of(QUERY_STARTS)[:, None] != batch_of(STARTS)] = torch.inf
    distances[~(distances < radius**2)] = torch.inf
    rows = (distances.isinf().int() if first else distances).sort(stable=True).indices[:, :k]
    distances = distances.gather(1, rows)
    return rows.masked_fill(distances.isinf(), -1), distances.sqrt()


def farthest(points, count):
    rows, distances = [0], torch.full((len(points),), torch.inf)
    while len(rows) < count:
        distances = distances.minimum(squared(points[rows[-1:]], points)[0])
        rows.append(int(distances.argmax()))
    return rows[:count]


def on(device, *values):
    return [torch.as_tensor(each).to(device) for each in values]


@pytest.mark.parametrize("k", [1, 16, 200])
def test_neighbours_and_their_ties(device, k):
    points, queries = lattice(1500), 2 * lattice(400)
    points[7, 1], queries[3, 0] = torch.nan, torch.inf
    sets, starts = on(device, points, queries), on(device, STARTS, QUERY_STARTS)
    for found, wanted in (
        (ops.knn(*sets, k, *starts), by_sorting(points, queries, k)),
        (ops.knn(*sets, k, *starts, radius=5), by_sorting(points, queries, k, 5)),
        (ops.ball_query(*sets, k, 5, *starts), by_sorting(points, queries, k, 5, True)),
    ):
        assert torch.equal(found[0].cpu().long(), wanted[0])
        torch.testing.assert_close(found[1].cpu(), wanted[1])


def test_map_coordinates_keep_their_millimetres(device):
    points = torch.tensor([[0, 0, 0], [0.003, 0, 0], [0, 0.002, 0]], dtype=torch.float64) + 6e6
    rows, distances = ops.knn(*on(device, points, points[:1]), 3)
    assert rows.tolist() == [[0, 2, 1]]
    assert distances.tolist() == [pytest.approx([0, 0.002, 0.003], abs=1e-6)]


def test_items_that_lie_far_apart_keep_their_neighbours(device):
    near = torch.rand(200, 3, dtype=torch.float64, device=device) * 5
    both, starts = torch.cat([near, near + 1e6]), torch.tensor([0, 200, 400], device=device)
    rows = ops.knn(both, both, 8, starts, starts)[0]
    assert torch.equal(rows[:200], rows[200:] - 200)


def test_no_points_or_no_queries(device):
    none, two = on(device, lattice(0), lattice(2))
    rows, distances = ops.knn(none, two, 2)
    assert (rows == -1).all() and distances.isinf().all()
    assert ops.knn(two, none, 2)[0].shape == (0, 2)
    assert ops.farthest_points(none, 0).tolist() == []
    with pytest.raises(ValueError, match="item 0 has no points"):
        ops.farthest_points(none, 1)
    with pytest.raises(ValueError, match="from 0 to 3, not from 0 to 2"):
        ops.knn(two, two, 1, *on(device, [0, 3], [0, 2]))


def test_farthest_points(device):
    points, counts = lattice(1500), [300, 0, 5, 597]
    spans = zip(itertools.pairwise(STARTS), counts, strict=True)
    wanted = [a + row for (a, b), count in spans for row in farthest(points[a:b], count)]
    assert ops.farthest_points(*on(device, points, counts, STARTS)).tolist() == wanted


def test_farthest_points_among_more_buckets_than_threads(device):
    points = torch.randint(300, (70000, 3)).float()
    assert ops.farthest_points(points.to(device), 40).tolist() == farthest(points, 40)


def test_pointops_groups_and_interpolates(device):
    points, queries, features = lattice(1500), lattice(400) + 0.25, torch.randn(1500, 5)
    rows, distances = by_sorting(points, queries, 4)
    xyz, new_xyz, feat, *offsets = on(
        device, points, queries, features, STARTS[1:], QUERY_STARTS[1:]
    )
    feat = feat.clone().requires_grad_()
    grouped, idx = pointops.knn_query_and_group(
        feat, xyz, offsets[0], new_xyz, offsets[1], nsample=4, with_xyz=True
    )
    wanted = (
        torch.cat([points[rows] - queries[:, None], features[rows]], -1) * (rows >= 0)[..., None]
    )
    assert idx.dtype is torch.int32 and torch.equal(grouped.cpu(), wanted)
    grouped.sum().backward()
    assert torch.equal(feat.grad[:, 0].cpu().long(), rows[rows >= 0].bincount(minlength=1500))

    weights = (1 / distances / (1 / distances).sum(1, keepdim=True)).nan_to_num(0)
    found = pointops.interpolation(xyz, new_xyz, feat, *offsets, k=4)
    torch.testing.assert_close(found.cpu(), (features[rows] * weights[..., None]).sum(1))
    assert pointops.knn_query(4, xyz, offsets[0], new_xyz, offsets[1])[1].max() == 1e5
    with pytest.raises(IndexError, match="for 9 rows"):
        pointops.grouping(idx, feat[:9], xyz)


def test_pointops_samples_by_offsets(device):
    points = lattice(100)
    found = pointops.farthest_point_sampling(*on(device, points, [60, 100], [4, 7]))
    assert found.tolist() == farthest(points[:60], 4) + [60 + i for i in farthest(points[60:], 3)]


@pytest.mark.parametrize("axes", [1, 2, 3, 6])
def test_torch_cluster_edges(device, axes):
    points, queries = lattice(1500, axes), lattice(400, axes)
    x, y, *batches = on(device, points, queries, batch_of(STARTS), batch_of(QUERY_STARTS))
    for found, (rows, _) in (
        (torch_cluster.knn(x, y, 5, *batches), by_sorting(points, queries, 5)),
        (torch_cluster.radius(x, y, 9, *batches, 5), by_sorting(points, queries, 5, 9, True)),
    ):
        assert found.tolist() == [(rows >= 0).nonzero()[:, 0].tolist(), rows[rows >= 0].tolist()]


def test_torch_cluster_graphs_cells_and_samples(device):
    x, batch = on(device, [[0.0], [1], [3], [10], [14]], [0, 0, 0, 1, 1])
    assert torch_cluster.knn_graph(x, 1, batch).tolist() == [[1, 0, 1, 4, 3], [0, 1, 2, 3, 4]]
    assert torch_cluster.radius_graph(x, 2.5, flow="target_to_source").tolist() == [
        [0, 1, 1, 2],
        [1, 0, 2, 1],
    ]
    assert torch_cluster.nearest(x, x[[2, 4]]).tolist() == [0, 0, 0, 1, 1]
    assert torch_cluster.fps(x, batch, 0.5, random_start=False).tolist() == [0, 2, 3]
    drawn = {tuple(torch_cluster.fps(x, batch, 0.5).tolist()) for _ in range(100)}
    assert drawn == {(*pair, last) for pair in ((0, 2), (1, 2), (2, 0)) for last in (3, 4)}
    cells = torch_cluster.grid_cluster(*on(device, [[0.0, 0], [11, 9], [2, 8], [8, 3]], [5, 5]))
    assert cells.tolist() == [0, 5, 3, 1]
    with pytest.raises(ValueError, match="must be sorted"):
        torch_cluster.knn_graph(x, 1, batch.flip(0))
    for refused in torch_cluster.graclus_cluster, torch_cluster.random_walk:
        with pytest.raises(NotImplementedError, match="does not offer"):
            refused(batch, batch)
