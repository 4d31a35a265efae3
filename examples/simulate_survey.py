"""Writes a small simulated aerial survey in LAS, to try `voxen train` and `voxen segment` on.

    python simulate_survey.py FOLDER

FOLDER/train and FOLDER/val get classified tiles of 24 x 24 m. FOLDER/new gets four unclassified
ones that adjoin, and FOLDER/truth the same four with their classes.
"""

import argparse
import struct
from pathlib import Path
from typing import Any

import numpy as np

UNCLASSIFIED, GROUND, TREE, BUILDING = 1, 2, 5, 6
TILE = 24  # Metres a side.
DENSITY = 10  # Points per square metre.
SCALE = 0.01
ORIGIN = np.array([500_000.0, 5_400_000.0, 0.0])

# Point format 0 of LAS 1.2.
RECORD = np.dtype(
    [("xyz", "<i4", 3), ("intensity", "<u2"), ("returns", "u1"), ("class", "u1"), ("rest", "V4")]
)
HEADER = struct.Struct("<4s20x2B64x4xHIIBHI20x12d")


def landscape(random: Any, side: int) -> tuple[Any, Any]:
    """The points and classes of rolling ground with gabled houses and round trees."""
    plan = random.uniform(0, side, (DENSITY * side * side, 2))
    ground = 100 + np.sin(plan / 9 + random.uniform(0, 6, 2)).sum(1)
    heights, classes = random.normal(0, 0.03, len(plan)), np.full(len(plan), GROUND)
    for centre in random.uniform(0, side, (side * side // 250, 2)):
        away = np.abs(plan - centre)
        roof = (away < random.uniform(3, 5, 2)).all(1)
        heights[roof], classes[roof] = random.uniform(6, 9) - 0.5 * away[roof, 0], BUILDING
    for centre in random.uniform(0, side, (side * side // 100, 2)):
        away = np.linalg.norm(plan - centre, axis=1)
        leaves = (away < 2.5) & (classes == GROUND) & (random.random(len(plan)) < 0.8)
        heights[leaves] = random.uniform(5, 10) - random.uniform(0, 3, leaves.sum())
        classes[leaves] = TREE
    return np.column_stack([plan, ground + heights]), classes


def write_las(path: Path, points: Any, classes: Any, intensities: Any) -> None:
    records = np.zeros(len(points), RECORD)
    records["xyz"], records["class"] = np.round(points / SCALE), classes
    records["intensity"], records["returns"] = intensities, 0b001001  # The first return of one.
    places = ORIGIN + records["xyz"] * SCALE
    bounds = np.column_stack([places.max(0), places.min(0)]).ravel()
    layout = HEADER.size, HEADER.size, 0, 0, RECORD.itemsize, len(points)
    path.parent.mkdir(parents=True, exist_ok=True)
    header = HEADER.pack(b"LASF", 1, 2, *layout, *[SCALE] * 3, *ORIGIN, *bounds)
    path.write_bytes(header + records.tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a small simulated aerial survey.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    random = np.random.default_rng(0)
    for name in ("train/a", "train/b", "train/c", "train/d", "val/e"):
        points, classes = landscape(random, TILE)
        write_las(folder / f"{name}.las", points, classes, random.integers(200, 900, len(points)))
    points, classes = landscape(random, 2 * TILE)
    for column, row in np.ndindex(2, 2):
        inside = (points[:, :2] // TILE == [column, row]).all(1)
        name, intensities = f"{column}_{row}.las", random.integers(200, 900, inside.sum())
        write_las(folder / "new" / name, points[inside], UNCLASSIFIED, intensities)
        write_las(folder / "truth" / name, points[inside], classes[inside], intensities)
    print(f"wrote the folders train, val, new and truth in {folder}")


if __name__ == "__main__":
    main()
