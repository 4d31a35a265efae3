import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from support import python

from voxen import _engine
from voxen._doctor import examine_pytorch


def test_the_doctor_adds_pytorch():
    report = json.loads(python("-m", "voxen", "doctor", "--json"))
    assert report["problems"] == 0
    assert {"build", "cpu", "PyTorch"} <= {each["topic"] for each in report["findings"]}


def test_the_doctor_finds_the_libraries_that_its_process_has_loaded(tmp_path):
    """The program is a script that reports its search path, and any library stands for cuBLAS."""
    folder = tmp_path / "with space"
    folder.mkdir()
    shutil.copy(_engine.__file__, folder / "libcublas.so.13.1")
    program = tmp_path / "voxen"
    program.write_text('#!/bin/sh\necho "path $LD_LIBRARY_PATH"')
    program.chmod(0o755)
    script = (
        "import ctypes, pathlib, sys, torch; from voxen import _doctor, _engine;"
        "ctypes.CDLL(sys.argv[1]); _doctor.main(pathlib.Path(sys.argv[2]), [])"
    )
    said = python("-c", script, str(folder / "libcublas.so.13.1"), str(program))
    assert folder in map(Path, said.strip().removeprefix("path ").split(":"))


@pytest.mark.parametrize(
    ("architectures", "card", "works"),
    [
        (["sm_80", "sm_86"], (8, 9), True),
        (["sm_80", "sm_90"], (12, 0), False),
        (["sm_80", "compute_90"], (12, 0), True),
        (["sm_90a", "compute_90a", "sm_100"], (12, 0), False),
        (["sm_75", "compute_120"], (7, 0), False),
        (["sm_80", "sm_86", "sm_90"], (8, 7), False),
        (["sm_80", "sm_87"], (8, 7), True),
        (["sm_80", "compute_80"], (8, 7), True),
        (["sm_87"], (8, 9), False),
        (["sm_100", "sm_120"], (10, 1), False),
        (["sm_101"], (11, 0), True),
        (["sm_100"], (10, 3), True),
        (["sm_120"], (12, 1), True),
    ],
)
def test_a_pytorch_without_code_for_the_card(architectures, card, works):
    torch = mock.Mock(__version__="2.0")
    torch.cuda.get_arch_list.return_value = architectures
    torch.cuda.device_count.return_value = 1
    torch.cuda.get_device_capability.return_value = card
    problems = [text for status, _, text in examine_pytorch(torch, True) if status == "problem"]
    assert [f"sm_{card[0]}{card[1]}" in text for text in problems] == ([] if works else [True])
