"""A MkDocs hook. It adds the pages whose sources are not in docs/, and generates the command reference."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File, Files

from imbal_mlflow.cli import app

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: Any) -> Files:
    pages = {
        "index.md": (ROOT / "README.md").read_text(),
        "changelog.md": (ROOT / "CHANGELOG.md").read_text(),
        "projects.md": "\n".join(_render_projects()),
        "commands.md": "\n".join(_render_commands()),
    }
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Rewrite links to the repository's docs/ and projects/ directories as links to the site's pages."""
    markdown = re.sub(r"\]\((?:\.\./)*docs/", "](", markdown)
    return re.sub(r"\]\((?:\.\./)?projects/?(\w*)\)", _format_project_link, markdown)


def _format_project_link(match: re.Match[str]) -> str:
    project_name = match[1]
    return f"](projects.md#{project_name})" if project_name else "](projects.md)"


def _render_projects() -> Iterator[str]:
    yield "# Ready-made studies\n"
    for readme_path in sorted(ROOT.glob("projects/*/README.md")):
        yield f'<a id="{readme_path.parent.name}"></a>\n\n#{readme_path.read_text()}'


def _render_commands() -> Iterator[str]:
    yield "# Command reference\n\nEach option also works as `mlflow run . -e COMMAND -P name=value`.\n"
    for name, command in typer.main.get_command(app).commands.items():  # type: ignore[attr-defined]
        yield f"## {name}\n\n{command.help}\n"
        for parameter in command.params:
            if parameter.hidden:
                continue
            if parameter.opts[0].startswith("-"):
                usage = f"{parameter.opts[0]} {parameter.metavar or ''}".strip()
            else:
                usage = parameter.name.upper()
            suffix = " (required)" if parameter.required else ""
            yield f"- `{usage}`{suffix}: {parameter.help}"
        yield ""
