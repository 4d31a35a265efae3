"""Starts the voxen command."""

import os
import signal
import sys

from voxen._command import find_command


def main() -> None:
    program = find_command(SystemExit)
    if sys.argv[1:2] == ["doctor"]:
        from voxen import _doctor

        sys.exit(_doctor.main(program, sys.argv[2:]))
    # Python ignores these two, which the program would inherit.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(program, ["voxen", *sys.argv[1:]])


if __name__ == "__main__":
    main()
