"""voxen.segment: the command `voxen segment`, as a function. It needs no PyTorch."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from voxen._command import find_command

Path = str | os.PathLike[str]
Items = str | Iterable[Any] | Mapping[Any, Any]

_MAX_INLINE_INPUTS = 16  # More go through a file, since a command line has a limited length.


class SegmentError(RuntimeError):
    """A failure of segment(). `report` is its result if only some files failed, or else None."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report


def _join(items: Items) -> str:
    if isinstance(items, Mapping):
        items = [key if value is None else f"{key}={value}" for key, value in items.items()]
    return items if isinstance(items, str) else ",".join(map(str, items))


def _spell(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False and value != "":
            words.append(f"{flag}={value}")
    return words


def _run(words: list[str], quiet: bool) -> dict[str, Any]:
    command = [str(find_command(SegmentError)), "segment", "--json", *words]
    environment = {**os.environ, "VOXEN_PARENT": str(os.getpid())}
    failure = ""
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            command, stdout=output, stderr=subprocess.PIPE, env=environment, errors="replace"
        ) as process:
            try:
                for line in process.stderr or ():
                    if line.startswith("Warning: "):
                        warnings.warn(line.removeprefix("Warning: ").rstrip(), stacklevel=3)
                    elif line.startswith("voxen: "):
                        failure += line.removeprefix("voxen: ")
                    elif not quiet or line.startswith("Leaving out "):
                        sys.stderr.write(line)
            except BaseException:
                process.terminate()
                raise
        output.seek(0)
        text = output.read()
    report = json.loads(text) if text and process.returncode >= 0 else None
    if process.returncode == 2:
        raise ValueError(failure.rstrip())
    if process.returncode != 0 or report is None:
        raise SegmentError(failure.rstrip() or f"ended with status {process.returncode}", report)
    return report


def segment(
    model: Path,
    inputs: Path | Iterable[Path],
    out: Path,
    *,
    neighbours: bool = False,
    shard: tuple[int, int] | str | None = None,
    skip_done: bool = False,
    keep: Items = (),
    remap: Items = (),
    confidence: bool = False,
    probabilities: bool = False,
    format: str | None = None,
    png: Path | None = None,
    label_field: str | None = None,
    columns: Items = (),
    units: Items = (),
    rescale: Items = (),
    memory: int | None = None,
    overlap: int | None = None,
    device: Any = None,
    threads: int | None = None,
    quiet: bool = True,
) -> dict[str, Any]:
    """Labels clouds as `voxen segment` does, and returns what that prints with --json.

    `inputs` is a file, a folder, or a list of them, and `out` a file or a folder. The keywords are
    the command's options, which docs/surveys.md describes. Its warnings become Python's. Wrong
    usage raises ValueError, and any other failure SegmentError, after the other files are done.
    """
    if isinstance(inputs, str | os.PathLike):
        paths, out = [os.fspath(inputs)], os.fspath(out)
    else:
        paths, out = [os.fspath(path) for path in inputs], os.fspath(out)
        if len(paths) == 1 and not os.path.splitext(out)[1]:
            out = os.path.join(out, "")
    lists = {"keep": keep, "remap": remap, "columns": columns, "units": units, "rescale": rescale}
    words = _spell(
        {
            "out": out,
            "neighbours": bool(neighbours),
            "shard": shard if shard is None or isinstance(shard, str) else f"{shard[0]}/{shard[1]}",
            "skip_done": bool(skip_done),
            "confidence": bool(confidence),
            "probabilities": bool(probabilities),
            "format": format,
            "png": png and os.fspath(png),
            "label_field": label_field,
            "memory": memory,
            "overlap": overlap,
            "device": device,
            "threads": threads,
            **{name: _join(items) for name, items in lists.items()},
        }
    )
    if len(paths) <= _MAX_INLINE_INPUTS or any("\n" in path or "\r" in path for path in paths):
        return _run([*words, "--", os.fspath(model), *paths], quiet)
    with tempfile.NamedTemporaryFile(prefix="voxen-inputs-") as listed:
        listed.write(b"\n".join(map(os.fsencode, paths)))
        listed.flush()
        return _run([*words, "--inputs", listed.name, "--", os.fspath(model)], quiet)
