"""Sphinx's settings for `make docs`. Its source folder is the top of the project."""

import re
import subprocess
from pathlib import Path
from typing import Any

import voxen

ROOT = Path(__file__).resolve().parents[2]

project = "Voxen"
release = voxen.__version__
root_doc = "docs/site/index"
include_patterns = ["README.md", "CONTRIBUTING.md", "docs/**"]
extensions = ["breathe", "myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
html_show_sourcelink = False

myst_heading_anchors = 3
default_role = "literal"
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "Module,Sequential,_NormBase,BaseException,int,str,dict,tuple",
    "exclude-members": "extra_repr,forward",
}
autodoc_inherit_docstrings = False
breathe_default_project = "voxen"
breathe_domain_by_extension = {"h": "c"}
c_id_attributes = ["VOXEN_API"]
# Docstrings are plain text, in which reStructuredText finds faults that are none.
suppress_warnings = ["docutils"]

HEADERS = sorted((ROOT / "include/voxen").glob("*.h"))
DOXYGEN = r"""
INPUT = include/voxen
INPUT_FILTER = "sed '1s|^/\*|/** @file\n *|'"
OPTIMIZE_OUTPUT_FOR_C = YES
TYPEDEF_HIDES_STRUCT = YES
EXTRACT_ALL = YES
EXTRACT_STATIC = YES
MACRO_EXPANSION = YES
EXPAND_ONLY_PREDEF = YES
PREDEFINED = VOXEN_API=
GENERATE_HTML = NO
GENERATE_LATEX = NO
GENERATE_XML = YES
QUIET = YES
"""


def read_headers(app: Any, config: Any) -> None:
    """Runs Doxygen, for which the filter makes each header's first comment the file's own."""
    folder = Path(app.doctreedir) / "doxygen"
    folder.mkdir(parents=True, exist_ok=True)
    settings = f'{DOXYGEN}XML_OUTPUT = "{folder}"\n'
    subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=ROOT, check=True)
    config.breathe_projects = {"voxen": str(folder)}


def list_headers(app: Any, page: str, source: list[str]) -> None:
    if page != "docs/site/c":
        return
    for header in HEADERS:
        app.env.note_dependency(header)
        title = f"voxen/{header.name}"
        source[0] += f"\n{title}\n{'-' * len(title)}\n\n.. doxygenfile:: {header.name}\n"


def unlink_folders(app: Any, page: str, source: list[str]) -> None:
    """A link to a source file becomes a download, but a site has nothing to show for a folder."""
    here = (ROOT / page).parent
    source[0] = re.sub(
        r"\[([^]]+)\]\(([^)#]+)\)",
        lambda link: link[1] if (here / link[2]).is_dir() else link[0],
        source[0],
    )


def write_front_page(app: Any, error: Exception | None) -> None:
    """Sphinx puts the first page where its source is, two folders down."""
    if error is None:
        redirect = f'<meta http-equiv="refresh" content="0; url={root_doc}.html">\n'
        (Path(app.outdir) / "index.html").write_text(redirect)


def setup(app: Any) -> None:
    app.connect("config-inited", read_headers)
    app.connect("source-read", list_headers)
    app.connect("source-read", unlink_folders)
    app.connect("build-finished", write_front_page)
