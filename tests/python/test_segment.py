"""voxen.segment, the example on Dask, and the models and checkpoints of the first release."""

import contextlib
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import skip
from support import python

import voxen

STORED = Path(__file__).with_name("stored")
MODEL = STORED / "trained-format-1.safetensors"
CPU = {"device": "cpu", "threads": 1}
FIELDS = [("x", "f8"), ("y", "f8"), ("z", "f8"), ("intensity", "f4"), ("label", "u1")]


def village(points, width, depth):
    """Ground (2) and roofs (6). The stored files were made from it: never change it."""
    steps = np.arange(points)[:, None] * [7549, 5698, 4301, 6180] % [10007, 10009, 10037, 10039]
    cloud = np.zeros(points, FIELDS)
    cloud["x"], cloud["y"] = steps[:, 0] * width / 10007, steps[:, 1] * depth / 10009
    is_roof = (cloud["x"] % 9 > 4) & (cloud["y"] % 7 > 3)
    cloud["z"] = 3 * is_roof + steps[:, 2] / 50000
    cloud["intensity"] = steps[:, 3] % 200 + 50 * is_roof
    cloud["label"] = np.where(is_roof, 6, 2)
    return cloud


def write_tiles(folder, columns, rows, side=6):
    folder.mkdir()
    cloud = village(200 * columns * rows, side * columns, side * rows)
    tile = (cloud["x"] // side * rows + cloud["y"] // side).astype(int)
    for index in range(columns * rows):
        np.save(folder / f"{index:03}.npy", cloud[tile == index])
    return sorted(folder.iterdir())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_model_of_the_first_release_keeps_its_results(tmp_path):
    np.save(tmp_path / "a.npy", village(4000, 20, 20))
    voxen.segment(MODEL, tmp_path / "a.npy", tmp_path / "b.npy", confidence=True, **CPU)
    want = json.loads((STORED / "trained-format-1.json").read_text())
    got = np.load(tmp_path / "b.npy")
    assert "".join(map(str, got["label"])) == want["labels"]
    assert np.allclose(got["label_confidence"][::100], want["confidence"], rtol=0, atol=1e-5)


def test_a_checkpoint_of_the_first_release_ends_in_that_releases_model(tmp_path):
    np.save(tmp_path / "a.npy", village(4000, 20, 20))
    shutil.copy(STORED / "trained-format-1.checkpoint", tmp_path / "m.checkpoint")
    arguments = json.loads((STORED / "trained-format-1.json").read_text())["command"].split()
    python("-m", "voxen", *arguments, "--resume", cwd=tmp_path)
    got, want = voxen.load(tmp_path / "m").state_dict(), voxen.load(MODEL).state_dict()
    start = voxen.load(STORED / "trained-format-1.checkpoint").state_dict()
    torch.testing.assert_close(got, want, rtol=0, atol=1e-4)
    assert max((start[name] - want[name]).abs().max() for name in want) > 1e-2


def test_segment_takes_the_commands_options(tmp_path):
    tiles = write_tiles(tmp_path / "tiles", 5, 4)
    options = {"keep": [2], "remap": {6: 9}, "probabilities": True, "neighbours": True}
    first = voxen.segment(MODEL, tiles, tmp_path / "out", shard=(0, 2), **options, **CPU)
    rest = voxen.segment(MODEL, tiles, tmp_path / "out", skip_done=True, **options, **CPU)
    assert (first["files"], rest["files"], rest["skipped"]) == (10, 20, 10)
    words = ["--keep=2", "--remap=6=9", "--probabilities", "--neighbours", "--device=cpu"]
    python("-m", "voxen", "segment", MODEL, "tiles", "--out", "want", *words, cwd=tmp_path)
    assert contents(tmp_path / "out") == contents(tmp_path / "want")
    assert set(np.load(tmp_path / "out/000.npy")["label"]) == {2, 9}
    voxen.segment(MODEL, tiles[:1], tmp_path / "one", **CPU)
    assert list(contents(tmp_path / "one")) == ["000.npy"]


def test_segment_raises_and_warns(tmp_path):
    tiles = write_tiles(tmp_path / "tiles", 2, 1)
    with pytest.warns(UserWarning, match="not metres"):
        voxen.segment(MODEL, tiles[0], tmp_path / "a.npy", units="ft", **CPU)
    with pytest.raises(ValueError, match="--shard takes"):
        voxen.segment(MODEL, tiles, tmp_path / "out", shard=(2, 2))
    tiles[0].write_bytes(b"\x93NUMPY")
    with pytest.raises(voxen.SegmentError, match="truncated") as caught:
        voxen.segment(MODEL, tiles, tmp_path / "out", **CPU)
    results = pickle.loads(pickle.dumps(caught.value)).report["results"]
    assert [result["status"] for result in results] == ["failed", "labelled"]
    assert python("-c", "import sys, voxen; voxen.segment; print('torch' in sys.modules)") == (
        "False\n"
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_the_command_ends_with_its_caller(tmp_path):
    write_tiles(tmp_path / "tiles", 1, 1)
    os.mkfifo(tmp_path / "never-read.npy")
    program = f"import voxen; voxen.segment({str(MODEL)!r}, 'tiles/000.npy', 'never-read.npy')"
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as caller:

        def running():
            found = []
            for process in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    if (
                        f"VOXEN_PARENT={caller.pid}\0".encode()
                        in (process / "environ").read_bytes()
                    ):
                        found.append(process)
            return found

        wait_until(running)
        caller.kill()
    wait_until(lambda: not running())


def test_a_survey_on_dask_outlives_a_worker(tmp_path, root, monkeypatch):
    try:
        from distributed import Client
    except ImportError:
        skip("Dask's distributed is not installed")
    monkeypatch.syspath_prepend(root / "examples")
    from survey_on_dask import label_survey

    tiles, out = tmp_path / "tiles", tmp_path / "out"
    write_tiles(tiles, 20, 10)
    options = {"confidence": True, "overlap": 8, **CPU}
    voxen.segment(MODEL, tiles, tmp_path / "want", neighbours=True, **options)
    with (
        Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client,
        ThreadPoolExecutor() as pool,
    ):
        workers = client.run(os.getpid)
        job = pool.submit(label_survey, client, MODEL, tiles, out, **options)
        wait_until(lambda: len(list(out.glob("*.npy"))) >= 60 or job.done())
        os.kill(min(workers.values()), signal.SIGKILL)
        assert len(list(out.glob("*.npy"))) < 200, "the worker was killed too late"
        results = job.result(240)
    assert len(results) == 200
    assert {result["status"] for result in results} == {"labelled", "skipped"}
    assert contents(out) == contents(tmp_path / "want")
