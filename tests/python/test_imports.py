"""The names and import paths that programs rely on. Add to these lists; never remove from them."""

import importlib
import os
import pickle

import MinkowskiEngine as ME
import pytest
from support import python

import voxen.minkowski


def test_released_names_exist(root):
    for name in (root / "tests/package/released-python-names").read_text().split():
        module, _, member = name.rpartition(".")
        assert hasattr(importlib.import_module(module), member), name


def test_every_path_gives_the_same_objects():
    from MinkowskiConvolution import MinkowskiConvolution
    from MinkowskiEngine.MinkowskiOps import SparseTensor, cat
    from MinkowskiEngine.MinkowskiPooling import MinkowskiAvgPooling
    from MinkowskiEngine.modules.resnet_block import BasicBlock
    from MinkowskiEngineBackend._C import ConvolutionMode, RegionType
    from utils.gradcheck import gradcheck

    assert ME is voxen.minkowski
    assert (SparseTensor, cat, RegionType) == (ME.SparseTensor, ME.cat, ME.RegionType)
    assert MinkowskiConvolution is ME.MinkowskiConvolution
    assert MinkowskiAvgPooling is ME.MinkowskiAvgPooling
    assert BasicBlock is importlib.import_module("voxen.minkowski.modules.resnet_block").BasicBlock
    assert gradcheck is ME.utils.gradcheck.gradcheck
    assert ConvolutionMode.COPY_GEMM == 2
    assert not issubclass(ME.MinkowskiConvolutionTranspose, ME.MinkowskiConvolution)


def test_functions_pickle_by_their_names():
    for name, function in vars(ME.MinkowskiFunctional).items():
        if getattr(function, "__module__", "") == ME.MinkowskiFunctional.__name__:
            assert pickle.loads(pickle.dumps(function)) is function, name


@pytest.mark.parametrize("place", ["insert(0, folder)", "append(folder)"])
def test_a_real_installation_wins(tmp_path, place):
    (tmp_path / "MinkowskiEngine").mkdir()
    (tmp_path / "MinkowskiEngine/__init__.py").write_text("from .part import origin")
    (tmp_path / "MinkowskiEngine/part.py").write_text("origin = 'real'")
    program = f"import sys; folder = {str(tmp_path)!r}; sys.path.{place}\n"
    program += "import MinkowskiEngine as ME; print(ME.origin, 'voxen.minkowski' in sys.modules)"
    assert python("-c", program) == "real False\n"


def test_a_bare_folder_and_own_modules_are_left_alone(tmp_path):
    (tmp_path / "MinkowskiEngine").mkdir()
    (tmp_path / "utils.py").write_text("origin = 'own'")
    program = "import MinkowskiEngine as ME, utils, torch\n"
    program += "print(ME.__name__, utils.origin, torch.cuda.is_initialized())"
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    assert python("-c", program, cwd=tmp_path, env=environment) == "voxen.minkowski own False\n"


def test_the_command_runs():
    assert python("-m", "voxen", "--version") == f"voxen {voxen.__version__}\n"


def test_diagnostics_name_the_devices(capsys):
    ME.print_diagnostics()
    assert "CPU, " in capsys.readouterr().out
