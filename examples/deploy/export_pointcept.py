"""Turns a Pointcept checkpoint into a model file for `voxen segment` and label.c.

    python export_pointcept.py exp/config.py exp/model/model_best.pth model.safetensors

It needs the configuration that Pointcept wrote beside the checkpoint, but not Pointcept itself.
"""

import argparse
import json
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


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """The best score is stored as a NumPy number. Nothing else is let in but tensors."""
    scalar = np.float64().__reduce__()[0]
    numbers: Any = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype]
    with torch.serialization.safe_globals([*numbers, type(np.dtype("f8")), type(np.dtype("f4"))]):
        stored = torch.load(path, map_location="cpu", weights_only=True)
    weights = stored.get("state_dict", stored)
    return {name.removeprefix("module."): value for name, value in weights.items()}


def features_for(key: str, data_set: str, steps: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Each comes with its field's usual range, so that a file on another scale gets a warning."""
    if key == "coord" and not steps.keys() & MOVE_POINTS:
        return [(axis, (0, 0)) for axis in "xyz"]
    if key == "strength" and (most := MOST_INTENSITY.get(data_set)):
        return [({"field": "intensity", "scale": 1 / most}, (0, most))]
    if key == "color":
        scale = 1 / 255 if "NormalizeColor" in steps else 1
        return [({"field": name, "scale": scale}, (0, 255)) for name in ("red", "green", "blue")]
    if key == "normal":
        return [(name, (-1, 1)) for name in ("nx", "ny", "nz")]
    sys.exit(f"a model file cannot make {key!r} as this configuration does; give --features")


def find_features(data_set: str, steps: dict[str, Any]) -> list[tuple[Any, Any]]:
    if unknown := steps.keys() - KEEP_FEATURES - MOVE_POINTS - {"PointClip"}:
        sys.exit(f"a model file cannot apply {', '.join(sorted(unknown))}; give --features")
    keys = steps["Collect"]["feat_keys"]
    keys = [keys] if isinstance(keys, str) else keys
    return [feature for key in keys for feature in features_for(key, data_set, steps)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Exports a Pointcept checkpoint.")
    for name in "config", "checkpoint", "output":
        parser.add_argument(name, type=Path)
    parser.add_argument("--features", type=json.loads, help="voxen.export()'s list, as JSON")
    options = parser.parse_args()
    config = runpy.run_path(str(options.config))
    if not {"model", "data"} <= config.keys():
        sys.exit(f"{options.config} has no model or no data; give the experiment's config.py")
    validation = config["data"]["val"]
    steps = {step["type"]: step for step in validation["transform"]}
    if "PointClip" in steps:
        box = steps["PointClip"]["point_cloud_range"]
        print(f"warning: Pointcept moves points into {box}; the file does not", file=sys.stderr)

    features, ranges = options.features, ()
    if features is None:
        features, ranges = zip(*find_features(validation["type"], steps), strict=True)

    model = voxen.models.build(config["model"] | {"criteria": None})
    model.load_state_dict(read_weights(options.checkpoint))
    voxen.export(
        model,
        options.output,
        voxel_size=steps["GridSample"]["grid_size"],
        features=features,
        classes=config["data"]["names"],
        training=f"Pointcept, on {validation['type']}",
        data={"unit": 1, "ranges": ranges},
    )
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
