"""`voxen doctor`, with what the C program cannot know: PyTorch and the import names."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voxen._alias import real_spec

Finding = tuple[str, str, str]  # The status, the topic and the text.

# A Jetson runs only its own machine code, which serves no other card.
JETSONS = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1), (11, 0)}
THOR = {(10, 1), (11, 0)}  # CUDA 13 gave it another number.


def runs_on(architecture: str, major: int, minor: int) -> bool:
    """Whether code such as sm_86, sm_90a or compute_80 serves a card."""
    parts = re.fullmatch(r"(sm|compute)_(\d+)(\d)([a-z]?)", architecture)
    if parts is None:
        return False
    built = int(parts[2]), int(parts[3])
    card = major, minor
    if parts[1] == "compute" and not parts[4] and built <= card:
        return True
    if parts[4] == "a" or {built, card} & JETSONS:
        return built == card or {built, card} == THOR
    return built <= card and built[0] == major


def examine_pytorch(torch: Any, sees_gpu: bool) -> Iterator[Finding]:
    architectures = torch.cuda.get_arch_list()
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    code = f", code for {', '.join(architectures)}" if architectures else ""
    yield "ok", "PyTorch", f"{torch.__version__}, {build}{code}"
    if sees_gpu and not torch.cuda.is_available():
        remedy = "install a build for this driver's CUDA or an older one"
        yield "problem", "PyTorch", f"it cannot use the GPU; {remedy}"
    for index in range(torch.cuda.device_count() if architectures else 0):
        major, minor = torch.cuda.get_device_capability(index)
        if not any(runs_on(each, major, minor) for each in architectures):
            card = f"the {torch.cuda.get_device_name(index)} (sm_{major}{minor})"
            yield "problem", "PyTorch", f"it has no code for {card}; install a build that lists it"


def examine_python(sees_gpu: bool) -> Iterator[Finding]:
    try:
        import torch
    except (ImportError, OSError) as error:
        yield "problem", "PyTorch", f"{error}; pip install torch"
        return
    yield from examine_pytorch(torch, sees_gpu)
    yield from examine_imports()


def examine_imports() -> Iterator[Finding]:
    finder = sys.modules.get("_voxen_replace")
    if finder is None:
        yield "problem", "import", "voxen-aliases.pth was not read; reinstall Voxen with pip"
        return
    for name in [name for name in finder.OFFERED if name != "MinkowskiEngineBackend"]:
        real, remedy = real_spec(name), f"VOXEN_REPLACE={name} makes it Voxen"
        if name in finder.requested():
            instead = f", in place of {real.origin}" if real else ""
            yield "ok", "import", f"{name} is Voxen, by VOXEN_REPLACE{instead}"
        elif real:
            yield "note", "import", f"{name} is {real.origin}; {remedy}"
        elif importlib.util.find_spec(name):
            yield "ok", "import", f"{name} is Voxen"
        else:
            yield "ok", "import", f"{name} is not installed; {remedy}"


def folders_of_vendor_libraries(mappings: str) -> list[str]:
    """Where cuBLAS and cuSPARSE lie, by the text of a process's /proc/PID/maps."""
    found = re.findall(r" (/.*)/lib(?:cublas|cusparse)\.so[.\d]*$", mappings, re.MULTILINE)
    return list(dict.fromkeys(found))


def environment_with_pytorch() -> dict[str, str]:
    """One in which the C program finds the cuBLAS and cuSPARSE that Voxen finds under PyTorch."""
    try:
        import torch  # noqa: F401

        folders = folders_of_vendor_libraries(Path("/proc/self/maps").read_text())
    except (ImportError, OSError):
        folders = []
    path = ":".join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))
    return os.environ | ({"LD_LIBRARY_PATH": path} if folders else {})


def main(program: Path, arguments: list[str]) -> int:
    as_json = "--json" in arguments
    command = [str(program), "doctor", *arguments, *([] if as_json else ["--json"])]
    done = subprocess.run(command, capture_output=True, text=True, env=environment_with_pytorch())
    if not done.stdout.startswith("{"):  # Help, wrong usage or a crash.
        print(done.stdout, end="")
        print(done.stderr, end="", file=sys.stderr)
        return done.returncode
    findings = json.loads(done.stdout)["findings"]
    sees_gpu = any(each["topic"].startswith("cuda:") for each in findings)
    names = "status", "topic", "text"
    findings += [dict(zip(names, each, strict=True)) for each in examine_python(sees_gpu)]
    problems = sum(each["status"] == "problem" for each in findings)
    if as_json:
        print(json.dumps({"problems": problems, "findings": findings}))
    else:
        for each in findings:
            print("{status:<8} {topic:<9} {text}".format(**each))
        print(f"Problems found: {problems}." if problems else "No problems found.")
    return int(problems > 0)
