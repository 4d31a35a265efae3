"""Models for the tests of compiling and exporting, and their comparison with eager runs."""

import copy
import runpy
from pathlib import Path

import MinkowskiEngine as ME
import spconv.pytorch as spconv
import torch
import torch.nn.functional as F
from support import UNet, like, sites
from torch import nn

import voxen

BENCH = Path(__file__).resolve().parents[2] / "tools/pytorch_bench"
unets = runpy.run_path(str(BENCH / "unet.py"))


def conv(inputs=4, outputs=4, size=3, **options):
    return ME.MinkowskiConvolution(inputs, outputs, size, dimension=3, **options)


class Custom(nn.Module):
    """forward() is `function(self, ...)`, and the keywords are attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in {"a": conv(), "b": conv(bias=True), **parts}.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def block():
    return nn.Sequential(conv(), ME.MinkowskiBatchNorm(4), ME.MinkowskiReLU())


def _functions(m, x):
    h = m.a(x)
    f, g = h.F, m.b(x).F
    parts = [F.gelu(f), F.silu(f), F.elu(f, 0.5), F.selu(f), F.leaky_relu(f, 0.2), f.tanh()]
    parts += [F.softplus(f, 2, 1), F.relu6(8 * f), F.hardswish(4 * f), F.hardtanh(f, -0.1, 0.2)]
    parts += [1 - f, -g, f - g, f * g, f / (2 + g.sigmoid()), f**2 / 3, torch.add(f, g, alpha=2)]
    changed = f + g
    kept, alias = changed.clone(), changed
    changed -= 0.1
    changed.relu_()
    joined = like(h, torch.cat([*parts, kept, alias], dim=-1))
    return {"head": m.head(joined.F), "parts": (joined, ME.mean(h, m.b(h)), ME.var(h, x))}


def _windows(m, x):
    fine = m.a(x)
    coarse = m.down(fine)
    pooled = ME.cat(coarse, m.maximum(fine), m.total(fine))
    return m.unpool(pooled), m.onto(fine, coarse), m.cross(m.grouped(fine)), m.depthwise(fine)


def _generating(m, x):
    fine = m.a(x)
    grown = m.grow(m.down(fine))
    return m.b(grown + fine), m.union(grown, fine, m.spread(fine)), grown * fine


def _items(m, x):
    h = m.a(x)
    top, mean = m.maximum(h), m.mean(m.b(h))
    return m.append(m.add(h, top), mean), m.head(ME.cat(top, mean)).F


def _pruning(m, x):
    fine = m.a(x)
    grown = m.grow(m.down(fine)) + fine
    score = m.score(grown)
    kept = m.prune(grown, (score.F > 0).squeeze())
    early = m.b(kept)
    gate, other = m.gate(kept).F, m.score(kept).F
    band = (gate[:, 0] >= -0.1) & ~(gate.sigmoid().view(-1) > 0.52) | (other <= 0.05).flatten()
    few = m.prune(kept, band)
    none = m.prune(few, m.gate(few).F.squeeze(1) < -1e9)
    late = ME.cat(early, m.a(kept))
    return score, m.norm(m.down(few)), m.add(few, m.mean(few)), m.b(none), late


def _fields(m, x):
    points = m.norm(m.lift(x))
    fine = m.a(points.sparse())
    coarse = m.down(fine)
    splatted = m.b(points.splat())
    joined = ME.cat(fine.cat_slice(points), coarse.slice(x), coarse.interpolate(x))
    joined = joined + m.widen(splatted.interpolate(x))
    pooled = m.pool(joined)
    again = joined.sparse(coordinate_map_key=coarse.coordinate_map_key, quantization_mode=m.mode)
    between = ME.MinkowskiInterpolation()(fine, x.C)
    return m.add(joined, pooled), pooled, again, m.down(points.sparse(2)), between, fine + splatted


def fields_model(pool, mode):
    return Custom(
        _fields,
        lift=ME.MinkowskiLinear(4, 4),
        norm=ME.MinkowskiBatchNorm(4),
        down=conv(size=2, stride=2),
        widen=ME.MinkowskiLinear(4, 16),
        add=ME.MinkowskiBroadcastAddition(),
        pool=pool,
        mode=ME.SparseTensorQuantizationMode[mode],
    )


def _shared(m, x):
    for _ in range(3):
        x = m.norm(m.a(x)) + x
    return m.plain(x)


class Detector(nn.Module):
    """In the style of detection frameworks: it builds its tensor, and writes into a dictionary."""

    def __init__(self):
        super().__init__()

        def unit(layer):
            return spconv.SparseSequential(layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU())

        self.stem = unit(spconv.SubMConv3d(4, 8, 3, indice_key="fine"))
        self.down = unit(spconv.SparseConv3d(8, 16, 3, 2, (0, 1, 1), indice_key="down"))
        self.middle = unit(spconv.SubMConv3d(16, 16, (3, 1, 3), indice_key="coarse"))
        self.up = unit(spconv.SparseInverseConv3d(16, 8, 3, "down", bias=False))
        self.head = spconv.SubMConv3d(8, 5, 1)
        self.others = spconv.SparseSequential(
            spconv.SparseMaxPool3d(2),
            spconv.SparseConvTranspose3d(16, 4, 3, 2, 1),
            spconv.SparseAvgPool3d(3, 1, 1),
        )

    def forward(self, batch):
        x = spconv.SparseConvTensor(
            batch["features"], batch["indices"].int(), [8] * 3, batch["size"]
        )
        fine = self.stem(x)
        coarse = self.down(fine)
        coarse = coarse.replace_feature(coarse.features + self.middle(coarse).features)
        up = self.up(coarse)
        up = spconv.SparseConvTensor(up.features, up.indices, up.spatial_shape, up.batch_size)
        batch.update(scores=self.head(up + fine), levels={"coarse": coarse}, stride=2)
        batch["others"] = self.others(coarse)
        return batch


def _cross():
    return ME.KernelGenerator(3, region_type=ME.RegionType.HYPER_CROSS, dimension=3)


MODELS = {
    "MinkUNet34C": lambda: unets["UNet"](unets["MINKUNET34C"]),
    "4-D": lambda: unets["UNet"](unets["MOS4D"]),
    "attention": UNet,
    "functions": lambda: Custom(_functions, head=nn.Linear(76, 3)),
    "windows": lambda: Custom(
        _windows,
        down=conv(size=2, stride=2),
        maximum=ME.MinkowskiMaxPooling(3, 2, dimension=3),
        total=ME.MinkowskiSumPooling(2, 2, dimension=3),
        unpool=ME.MinkowskiPoolingTranspose(2, 2, dimension=3),
        onto=conv(size=1),
        cross=conv(kernel_generator=_cross()),
        grouped=conv(groups=2, dilation=2),
        depthwise=conv(groups=4, bias=True),
    ),
    "generating": lambda: Custom(
        _generating,
        down=conv(size=2, stride=2),
        grow=ME.MinkowskiGenerativeConvolutionTranspose(4, 4, 2, 2, dimension=3),
        spread=conv(expand_coordinates=True),
        union=ME.MinkowskiUnion(),
    ),
    "items": lambda: Custom(
        _items,
        maximum=ME.MinkowskiGlobalMaxPooling(),
        mean=ME.MinkowskiGlobalAvgPooling(),
        add=ME.MinkowskiBroadcastAddition(),
        append=ME.MinkowskiBroadcastConcatenation(),
        head=ME.MinkowskiLinear(8, 3),
    ),
    "pruning": lambda: Custom(
        _pruning,
        down=conv(size=2, stride=2),
        grow=ME.MinkowskiGenerativeConvolutionTranspose(4, 4, 2, 2, dimension=3),
        score=conv(4, 1, 1),
        gate=conv(4, 1),
        prune=ME.MinkowskiPruning(),
        norm=ME.MinkowskiBatchNorm(4),
        mean=ME.MinkowskiGlobalAvgPooling(),
        add=ME.MinkowskiBroadcastAddition(),
    ),
    "fields": lambda: fields_model(ME.MinkowskiGlobalMaxPooling(), "MAX_POOL"),
    "shared": lambda: Custom(
        _shared, norm=ME.MinkowskiBatchNorm(4), plain=ME.MinkowskiBatchNorm(4, affine=False)
    ),
    "detector": Detector,
}


def make_input(name, device, rows=300, dtype=torch.float64, seed=1):
    """The model's argument, and the features in it."""
    torch.manual_seed(seed)
    dims, channels = (4, 1) if name == "4-D" else (3, 4)
    features = torch.randn(rows, channels, dtype=dtype).to(device).requires_grad_()
    indices = sites(rows, dims).to(device)
    if name == "detector":
        return {"features": features, "indices": indices.long(), "size": 2}, features
    if name == "fields":
        return ME.TensorField(
            features, indices * torch.tensor([1, 0.7, 0.6, -0.9]).to(device)
        ), features
    return ME.SparseTensor(features, indices), features


def tensors_in(value):
    """Features, coordinates and constants, in a fixed order."""
    if isinstance(value, (ME.SparseTensor, ME.TensorField)):
        return [value.F, value.C, torch.tensor(value.tensor_stride)]
    if isinstance(value, spconv.SparseConvTensor):
        return [
            value.features,
            value.indices,
            torch.tensor([value.batch_size, *value.spatial_shape]),
        ]
    if isinstance(value, (dict, tuple, list)):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [torch.as_tensor(value)]


def loss_of(result):
    return sum(each.double().sin().sum() for each in tensors_in(result) if each.is_floating_point())


def observe(model, name, device, **options):
    """The results, gradients and buffers of one training step."""
    model.zero_grad()
    argument, features = make_input(name, device, **options)
    result = model(argument)
    loss_of(result).backward()
    gradients = {key: parameter.grad for key, parameter in model.named_parameters()}
    return tensors_in(result), features.grad, gradients, copy.deepcopy(dict(model.named_buffers()))


def with_compiled_copy(model, device, **options):
    model = model.double().to(device)
    return model, voxen.compile(copy.deepcopy(model), **options)


def assert_agree(got, want):
    torch.testing.assert_close(got, want, rtol=1e-7, atol=1e-7, check_device=False)
