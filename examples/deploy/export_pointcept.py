"""Turns a Pointcept checkpoint into a model file for `voxen segment` and label.c.

    python export_pointcept.py exp/config.py exp/model/model_best.pth model.safetensors

It needs the configuration that Pointcept wrote beside the checkpoint, but not Pointcept itself.
"""

import argparse
import json
import math
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

import voxen
import voxen.models

MOST_INTENSITY = {"SemanticKITTIDataset": 1, "NuScenesDataset": 255}
KEEP_FEATURES = {"Copy", "GridSample", "ToTensor", "Collect", "NormalizeColor", "Update"}
MOVE_POINTS = {"CenterShift", "PositiveShift"}

# SemanticKITTI's files have raw ids, of which several make one class.
KITTI_IGNORED = [0, 1, 52, 99]
KITTI_CODES = [[10, 252], [11], [15], [18, 258], [20, 13, 16, 256, 257, 259], [30, 254], [31, 253]]
KITTI_CODES += [[32, 255], [40, 60], [44], [48], [49], [50], [51], [70], [71], [72], [80], [81]]


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """The best score is stored as a NumPy number. Nothing else is let in but tensors."""
    scalar = np.float64().__reduce__()[0]
    numbers: Any = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype]
    with torch.serialization.safe_globals([*numbers, type(np.dtype("f8")), type(np.dtype("f4"))]):
        stored = torch.load(path, map_location="cpu", weights_only=True)
    weights = stored.get("state_dict", stored)
    return {name.removeprefix("module."): value for name, value in weights.items()}


def scale_of(transforms: list[Any]) -> float:
    """How much they enlarge a cloud."""
    ranges = [
        step.get("scale", (0.95, 1.05)) for step in transforms if step["type"] == "RandomScale"
    ]
    if any(low != high for low, high in ranges):
        sys.exit("a model file cannot scale clouds at random, as this validation does")
    return float(math.prod(low for low, _ in ranges))


def classes_for(data_set: str, names: list[str]) -> dict[str, Any]:
    if data_set != "SemanticKITTIDataset" or len(names) != len(KITTI_CODES):
        return {"classes": names}
    classes = [{"name": name, "codes": own} for name, own in zip(names, KITTI_CODES, strict=True)]
    return {"classes": classes, "ignored_codes": KITTI_IGNORED}


def features_for(key: str, data_set: str, transforms: list[Any]) -> list[tuple[Any, Any]]:
    """Each comes with its field's usual range, so that a file on another scale gets a warning."""
    steps = {step["type"] for step in transforms}
    if key == "coord" and not steps & MOVE_POINTS:
        return [({"source": axis, "scale": scale_of(transforms)}, (0, 0)) for axis in "xyz"]
    if key == "strength" and (most := MOST_INTENSITY.get(data_set)):
        return [({"field": "intensity", "scale": 1 / most}, (0, most))]
    if key == "color":
        scale = 1 / 255 if "NormalizeColor" in steps else 1
        return [({"field": name, "scale": scale}, (0, 255)) for name in ("red", "green", "blue")]
    if key == "normal":
        return [(name, (-1, 1)) for name in ("nx", "ny", "nz")]
    sys.exit(f"a model file cannot make {key!r} as this configuration does; give --features")


def find_features(data_set: str, transforms: list[Any]) -> list[tuple[Any, Any]]:
    keys = next(step["feat_keys"] for step in transforms if step["type"] == "Collect")
    keys = [keys] if isinstance(keys, str) else keys
    return [feature for key in keys for feature in features_for(key, data_set, transforms)]


def check_transforms(transforms: list[Any], has_features: bool) -> None:
    for step in transforms:
        if step["type"] in {*KEEP_FEATURES, *MOVE_POINTS, "RandomScale"}:
            continue
        if step["type"] != "PointClip" and not has_features:
            sys.exit(f"a model file cannot apply {step['type']}; give --features")
        print(f"warning: the file does not apply {step}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description="Exports a Pointcept checkpoint.")
    for name in "config", "checkpoint", "output":
        parser.add_argument(name, type=Path)
    parser.add_argument("--features", type=json.loads, help="voxen.export()'s list, as JSON")
    options = parser.parse_args()
    config = runpy.run_path(str(options.config))
    if not {"model", "data"} <= config.keys():
        sys.exit(f"{options.config} has no model or no data; give the experiment's config.py")
    data_set, transforms = (config["data"]["val"][key] for key in ("type", "transform"))
    check_transforms(transforms, options.features is not None)
    grid = max(at for at, step in enumerate(transforms) if step["type"] == "GridSample")
    features, ranges = options.features, ()
    if features is None:
        features, ranges = zip(*find_features(data_set, transforms), strict=True)

    model = voxen.models.build(config["model"] | {"criteria": None})
    model.load_state_dict(read_weights(options.checkpoint))
    voxen.export(
        model,
        options.output,
        voxel_size=transforms[grid]["grid_size"] / scale_of(transforms[:grid]),
        features=features,
        **classes_for(data_set, config["data"]["names"]),
        training=f"Pointcept, on {data_set}",
        data={"unit": 1, "ranges": ranges},
    )
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
