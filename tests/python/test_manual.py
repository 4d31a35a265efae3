"""The manual's snippets run, its links lead somewhere, and the messages that it lists exist."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import python

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]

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


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_links():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"


def test_listed_messages_exist():
    files = [*ROOT.glob("src/**/*.c"), *ROOT.glob("python/voxen/**/*.py")]
    source = re.sub(r'"\s+f?"', "", "".join(file.read_text() for file in files))
    tables = (ROOT / "docs/troubleshooting.md").read_text().split("## Starting a GPU")[1]
    rows = [row for row in tables.split("## Limits")[0].splitlines() if row.startswith("|")]
    messages = [text for row in rows for text in re.findall(r"`(.*?)`", row.split("|")[1])]
    assert len(messages) > 20 and not [text for text in messages if text not in source]
