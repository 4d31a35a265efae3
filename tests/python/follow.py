"""Follows a tutorial in the current folder, as its reader would.

    python follow.py PAGE

A fenced block whose first line is a comment with a file's name is saved as that file. The `sh`
blocks then run in one shell, in their order.
"""

import os
import re
import sys
from pathlib import Path

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
FILE_NAME = re.compile(r"(?:# |/\* )(\w+\.(?:py|c))\b")


def main(page: Path) -> None:
    commands = []
    for language, text in BLOCK.findall(page.read_text()):
        if language == "sh":
            commands.append(text)
        elif named := FILE_NAME.match(text):
            Path(named[1]).write_text(text)
        elif language != "text":
            sys.exit(f"{page.name}: nothing would run this block:\n{text}")
    os.environ["CHECKOUT"] = str(Path(__file__).resolve().parents[2])
    os.execv("/bin/bash", ["bash", "-euo", "pipefail", "-c", "".join(commands)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
