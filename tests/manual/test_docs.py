"""The links, study keys, finding codes and options in the docs agree with the repository."""

import ast
import re

import typer
from support import ROOT

from imbal_mlflow.cli import app
from imbal_mlflow.config import Study

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FINDING_CONSTRUCTORS = ("Finding", "add_warning")


def read_pages():
    return "".join(page.read_text() for page in PAGES)


def iter_finding_codes():
    """Yield each string literal that the package passes as the `code` of a finding, by keyword or by position."""
    for path in (ROOT / "imbal_mlflow").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in FINDING_CONSTRUCTORS:
                [code] = [keyword.value for keyword in node.keywords if keyword.arg == "code"] or node.args[:1]
                if isinstance(code, ast.Constant):
                    yield code.value


def test_relative_links_and_anchors_resolve():
    links = [
        (page, path, anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("projects/**/README.md")]
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower(), f"{page.name} links to #{anchor}"


def test_every_study_key_is_documented():
    text = (ROOT / "docs/study-file.md").read_text()
    assert not [key for key in Study.model_fields if f"`{key}`" not in text]


def test_every_literal_finding_code_is_documented():
    codes, text = set(iter_finding_codes()), read_pages()
    assert len(codes) > 30
    assert not [code for code in codes if f"`{code}`" not in text]


def test_every_documented_option_exists():
    commands = typer.main.get_command(app).commands.values()
    options = {name for command in commands for option in command.params for name in option.opts}
    documented_options = set(re.findall(r"`(--[a-z-]+)", read_pages()))
    assert len(documented_options) > 30
    assert documented_options <= options | {"--help"}
