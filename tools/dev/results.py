"""Writes the tables of docs/results.toml into the pages that show them.

results.py          rewrites the pages
results.py --check  fails if a page is out of date, or a table is on no page
results.py NAME     prints that table
"""

import argparse
import re
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).resolve().parents[2]
PLACE = re.compile(r"^(<!-- results: (\S+) -->\n).*?^(<!-- end -->)", re.M | re.S)


def spell(cell: Any, form: str | None = None) -> str:
    if isinstance(cell, list):
        parts = [spell(part) for part in cell]
        return form.format(*parts) if form else " / ".join(parts)
    return cell if isinstance(cell, str) else f"{cell:,}"


def markdown(table: dict[str, Any]) -> str:
    def line(cells: list[Any]) -> str:
        if len(cells) != len(table["columns"]):
            sys.exit(f"the row {cells} does not fit the columns {table['columns']}")
        texts = [spell(cell, table.get("format")) for cell in cells]
        return "|" + "".join(f" {text} |" if text else " |" for text in texts) + "\n"

    rule = "|" + "---|" * len(table["columns"]) + "\n"
    return line(table["columns"]) + rule + "".join(map(line, table["rows"]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the manual's tables of figures.")
    parser.add_argument("name", nargs="?")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    tables = tomllib.loads((ROOT / "docs/results.toml").read_text(), parse_float=Decimal)
    unused = set(tables)

    def table(name: str) -> str:
        if name not in tables:
            sys.exit(f"docs/results.toml has no table {name}")
        unused.discard(name)
        return markdown(tables[name])

    if options.name:
        print(table(options.name), end="")
        return
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        old = page.read_text()
        new = PLACE.sub(lambda place: f"{place[1]}\n{table(place[2])}\n{place[3]}", old)
        if new != old and options.check:
            sys.exit(f"{page.name} differs from docs/results.toml: edit that, and run make results")
        if new != old:
            page.write_text(new)
    if unused:
        sys.exit(f"no page shows these tables: {', '.join(sorted(unused))}")


if __name__ == "__main__":
    main()
