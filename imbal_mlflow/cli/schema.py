"""The `schema` command."""

import json

from ..config import Study


def print_schema() -> None:
    print(json.dumps(Study.model_json_schema(), indent=1))
