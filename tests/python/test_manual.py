"""The manual's snippets run, its links lead somewhere, and the messages that it lists exist."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import python

import voxen

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = ROOT / "docs/tutorials"

# A later option overrides an earlier one, so the snippets stay as they are and end quickly.
QUICK_VOXEN = """voxen() {
  case $1 in
  train) set -- "$@" --steps 2 --network small ;;
  fuzz) [[ $* != *--cases* ]] || set -- "$@" --cases 4 ;;
  esac
  "$PYTHON" -m voxen "$@"
}
"""


def snippets(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


def pages_with(language):
    pages = [page for page in PAGES if snippets(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def write_clouds(folder):
    rows = np.random.default_rng(0).uniform(0, [9, 9, 2, 1, 1], (2000, 5))
    rows[:, 4] = np.where(rows[:, 2] > 1, 6, 2)
    np.savetxt(folder / "plain.xyz", rows, "%g")
    fields = [f"property float {name}" for name in ("x", "y", "z", "intensity", "label")]
    header = ["ply", "format ascii 1.0", f"element vertex {len(rows)}", *fields, "end_header"]
    for name in ("clouds/train/a.ply", "clouds/val/a.ply", "new.ply"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / name, rows, "%g", header="\n".join(header), comments="")


@pages_with("sh")
def test_commands(page, tmp_path):
    write_clouds(tmp_path)
    command = ["bash", "-ec", QUICK_VOXEN + snippets(page, "sh")]
    environment = {**os.environ, "PYTHON": sys.executable}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pages_with("python")
def test_programs(page, tmp_path):
    python("-W", "error::UserWarning", "-c", snippets(page, "python"), cwd=tmp_path)


def follow(tutorial, folder):
    """Runs it with this Python, and with the build's command and libraries as if installed."""
    package = Path(voxen.__file__).parent
    build = package.parents[2]
    paths = {
        "PATH": f"{Path(sys.executable).parent}:{package}",
        "PKG_CONFIG_PATH": build / "meson-uninstalled",
        "LD_LIBRARY_PATH": f"{build}/src:{build}/src/io",
    }
    environment = os.environ | {
        name: f"{first}:{os.environ.get(name, '')}".rstrip(":") for name, first in paths.items()
    }
    return python(
        ROOT / "tests/python/follow.py", TUTORIALS / tutorial, cwd=folder, env=environment
    )


def test_the_pytorch_tutorial(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXEN_REPLACE", "spconv")
    said = follow("pytorch.md", tmp_path)
    assert "spconv is Voxen" in said and said.count("trained on") == 2
    assert "if scores.abs().max() > 100" in said


def test_the_survey_tutorial(tmp_path):
    follow("survey.md", tmp_path)
    tiles = sorted(path.name for path in (tmp_path / "labelled").iterdir())
    assert tiles == ["0_0.las", "0_1.las", "1_0.las", "1_1.las"]
    assert (tmp_path / "first.laz").stat().st_size < (tmp_path / "tiles/new/0_0.las").stat().st_size
    command = "-m voxen eval model.safetensors tiles/truth --units m --json"
    assert json.loads(python(*command.split(), cwd=tmp_path))["miou"] > 80


def test_the_c_tutorial(tmp_path):
    follow("c-program.md", tmp_path)
    labels = (tmp_path / "labels.txt").read_text().split()
    assert len(labels) == 4000 and 900 < labels.count("pole") < 1100


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_links():
    for page in [*PAGES, *TUTORIALS.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"


def test_tables_are_those_of_the_results_file():
    python(ROOT / "tools/dev/results.py", "--check")


def test_listed_messages_exist():
    files = [*ROOT.glob("src/**/*.c"), *ROOT.glob("python/voxen/**/*.py")]
    source = re.sub(r'"\s+f?"', "", "".join(file.read_text() for file in files))
    tables = (ROOT / "docs/troubleshooting.md").read_text().split("## Starting a GPU")[1]
    rows = [row for row in tables.split("## Limits")[0].splitlines() if row.startswith("|")]
    messages = [text for row in rows for text in re.findall(r"`(.*?)`", row.split("|")[1])]
    assert len(messages) > 20 and not [text for text in messages if text not in source]
