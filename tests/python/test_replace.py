"""VOXEN_REPLACE and voxen.replace()."""

import json
import os

import pytest
from support import python


@pytest.fixture
def run(tmp_path):
    """Runs a program for which a real spconv and a real torch_scatter come first on the path."""
    for name in ("spconv", "torch_scatter"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("")

    def call(*arguments, names=""):
        paths = [
            os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep)
        ]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "VOXEN_REPLACE": names}
        return python(*arguments, cwd=tmp_path, env=environment)

    return call


HOMES = "import spconv, torch_scatter as t; print(*(m.__name__[:5] for m in (spconv, t)))"


@pytest.mark.parametrize(
    ("names", "homes"),
    [
        ("", "spcon torch"),
        ("torch_scatter", "spcon voxen"),
        ("spconv, torch_scatter", "voxen voxen"),
        ("all", "voxen voxen"),
    ],
)
def test_the_variable(run, names, homes):
    assert run("-c", HOMES, names=names).strip() == homes


def test_the_function(run):
    assert run("-c", f"import voxen; voxen.replace('spconv'); {HOMES}").strip() == "voxen torch"
    program = "import spconv, pytest, voxen\n"
    program += "pytest.raises(RuntimeError, voxen.replace, 'spconv').match('already imported')\n"
    run("-c", program + "pytest.raises(ValueError, voxen.replace, 'spcon').match('it offers')")


def test_a_companion_is_absent_unless_it_is_asked_for():
    program = "import importlib.util as u; print(u.find_spec('torch_scatter') is None)"
    assert python("-c", program) == "True\n"


def test_the_doctor_says_what_each_name_gives(run):
    program = "import json, voxen._doctor as d; print(json.dumps([*d.examine_imports()]))"
    texts = {text.split()[0]: text for *_, text in json.loads(run("-c", program, names="spconv"))}
    assert "is Voxen, by VOXEN_REPLACE, in place of" in texts["spconv"]
    assert texts["MinkowskiEngine"].endswith("is Voxen") and "__init__.py" in texts["torch_scatter"]
