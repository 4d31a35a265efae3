"""Starts the voxen command, a C program that ships inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("voxen")
    if not program.exists():
        sys.exit(
            "voxen: this installation was built without the command. Install pkg-config, "
            "libjansson-dev, liblzf-dev, libpng-dev and libstb-dev (those are Debian's names), "
            "and then Voxen again, with pip's --force-reinstall --no-deps --no-cache-dir."
        )
    if sys.argv[1:2] == ["doctor"]:
        from voxen import _doctor

        sys.exit(_doctor.main(program, sys.argv[2:]))
    # Python ignores these two, which the program would inherit.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(program, ["voxen", *sys.argv[1:]])


if __name__ == "__main__":
    main()
