"""Small configurations of Pointcept's models, with inputs and weights that never change."""

import zlib

import numpy as np
import torch

ORDERS = "z", "z-trans", "hilbert", "hilbert-trans"
STEADY = {"drop_path": 0.0, "shuffle_orders": False}
PTV3 = STEADY | {
    "in_channels": 4,
    "order": ORDERS,
    "enc_depths": (2, 1, 4, 2, 1),
    "enc_channels": (24, 24, 48, 48, 96),
    "enc_num_head": (2, 2, 4, 4, 8),
    "enc_patch_size": [64] * 5,
    "dec_depths": (2, 1, 3, 1),
    "dec_channels": (24, 24, 48, 48),
    "dec_num_head": (2, 2, 4, 4),
    "dec_patch_size": [64] * 4,
}
M1, M2, M3 = (PTV3 | {"type": f"PT-v3m{number}"} for number in (1, 2, 3))
LITEPT = STEADY | {
    "type": "LitePT-v1",
    "enc_channels": (18, 36, 36, 72, 72),
    "enc_num_head": (1, 2, 2, 4, 4),
    "enc_patch_size": [32] * 5,
    "dec_channels": (18, 36, 36, 72),
    "dec_num_head": (1, 2, 2, 4),
    "dec_patch_size": [32] * 4,
}
SPUNET = {
    "type": "SpUNet-v1m1",
    "in_channels": 4,
    "num_classes": 19,
    "base_channels": 16,
    "channels": (16, 16, 32, 32, 32, 32, 16, 16),
    "layers": (1, 2, 1, 1, 1, 1, 2, 1),
}
USUAL = {"m1": M1, "m2": M2, "m3": M3 | {"rope_base": 10}, "litept": LITEPT, "spunet": SPUNET}
CONFIGS = USUAL | {
    "m1 without flash": M1 | {"enable_flash": False},
    "m1 with later norms": M1 | {"pre_norm": False, "qkv_bias": False, "qk_scale": 0.3},
    "m1 with other strides": M1 | {"stride": (2, 4, 2, 2), "order": ["hilbert", "z"]},
    "m1 with conditions": M1 | {"pdnorm_bn": True, "pdnorm_ln": True},
    "m1 encoder": M1 | {"enc_mode": True, "order": ORDERS[::-1]},
    "m2 masked": M2 | {"layer_scale": 0.5, "mask_token": True, "traceable": True},
    "m2 encoder": M2 | {"enc_mode": True, "stride": (3, 2, 2, 2)},
    "m3 with a frozen encoder": M3 | {"freeze_encoder": True, "dec_rope_enable": False},
    "litept with a decoder": LITEPT
    | {
        "dec_depths": (1, 1, 1, 2),
        "dec_conv": (1, 0, 1, 0),
        "dec_attn": (0, 0, 1, 1),
        "enc_attn": (0, 0, 1, 1, 1),
    },
    "spunet encoder": SPUNET | {"enc_mode": True},
}


def noise(name, *shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return torch.from_numpy(values).float()


def with_fixed_weights(model):
    for name, parameter in model.named_parameters():
        values = noise(name, *parameter.shape)
        if parameter.ndim > 1:
            parameter.data.copy_(values / parameter[0].numel() ** 0.5)
        else:
            parameter.data.copy_(values / 10 + (not name.endswith("bias")))
    return model


def scene(sizes=(900, 20, 400), duplicates=0, device="cpu"):
    """Items of wavy ground, in each of which the first rows come twice."""
    random, items = np.random.RandomState(sum(sizes)), []
    for size in sizes:
        x, y = np.divmod(random.permutation(70 * 70)[:size], 70)
        cells = np.stack([x, y, (5 + 4 * np.sin(x / 5) * np.cos(y / 7)).astype(int)], 1)
        items.append(torch.from_numpy(np.concatenate([cells, cells[:duplicates]])))
    cells = torch.cat(items)
    data = {
        "grid_coord": cells,
        "coord": (cells + 0.5 + noise("coord", *cells.shape) / 10) * 0.05,
        "feat": noise("feat", len(cells), 4),
        "offset": torch.tensor([len(item) for item in items]).cumsum(0),
    }
    return {name: value.to(device) for name, value in data.items()} | {"condition": ["S3DIS"]}


def levels_of(result):
    if torch.is_tensor(result):
        return [{"feat": result}]
    parents = [result[key] for key in ("pooling_parent", "unpooling_parent") if key in result]
    return [result, *(level for parent in parents for level in levels_of(parent))]


def joined(tensors):
    return torch.cat([each.detach().flatten().double().cpu() for each in tensors])


def step(model, data, run=None):
    """All outputs, all gradients, and what links the levels."""
    model.zero_grad()
    features = data["feat"].clone().requires_grad_()
    levels = levels_of((run or model)(data | {"feat": features}))
    outputs = [level["feat"] for level in levels]
    sum(
        (each * noise("loss", *each.shape).to(each.device)).sum() / 16 for each in outputs
    ).backward()
    gradients = [each.grad for each in (features, *model.parameters()) if each.requires_grad]
    keys = "grid_coord", "coord", "batch", "offset", "pooling_inverse"
    links = [level[key] for level in levels for key in keys if key in level]
    return (
        joined(outputs),
        joined(g for g in gradients if g is not None),
        joined([*links, torch.ones(1)]),
    )


def digest(model, config, device="cpu"):
    """Each result's norm and some projections, which move by as much as the result does."""
    results = []
    for trains, sizes, duplicates in (
        (True, (900, 20, 400), 0),
        (False, (700, 300), 90),
        (True, (800,), 200),
    ):
        data = scene(sizes, duplicates, device)
        data |= {name: data[name].to(next(model.parameters()).dtype) for name in ("feat", "coord")}
        if config.get("mask_token"):
            data["mask"] = data["feat"][:, 0] > 0.5
        results += step(model.train(trains), data)
    results.append(joined([*model.buffers(), torch.ones(1)]))
    return [
        [each.norm().item(), *(noise("axes", 3, len(each)).double() @ each).tolist()]
        for each in results
    ]


def layout(model):
    shapes = [(name, list(value.shape)) for name, value in model.state_dict().items()]
    return zlib.crc32(repr(shapes).encode())
