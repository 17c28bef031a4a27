"""Committed configuration files match the sources that they derive from."""

import json
import tomllib

from ruamel.yaml import YAML
from support import ROOT, run_cli


def test_documented_schema_matches_the_schema_command():
    assert json.loads((ROOT / "docs/study.schema.json").read_text()) == json.loads(run_cli("schema").out)


def test_python_env_lists_the_dependencies_of_pyproject():
    expected = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert YAML(typ="safe").load(ROOT / "python_env.yaml")["dependencies"] == expected
