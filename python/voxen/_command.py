"""The voxen command, a C program that ships inside the package."""

from pathlib import Path


def find_command(failure: type[BaseException]) -> Path:
    """Raises `failure` if the package was built without it."""
    program = Path(__file__).with_name("voxen")
    if not program.exists():
        raise failure(
            "voxen: this installation was built without the command, voxen.segment, voxen.export "
            "and voxen.load. Install pkg-config, libjansson-dev, liblzf-dev, libpng-dev and "
            "libstb-dev (those are Debian's names), and then Voxen again, with pip's "
            "--force-reinstall --no-deps --no-cache-dir."
        )
    return program
