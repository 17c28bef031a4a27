"""Fetch a study's table: from a file, a URL, OpenML, a generator or a DataFrame."""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import pandas as pd
import requests
lazy from sklearn.datasets import fetch_openml, make_classification

from ...config import FileOptions, Source
from ...runtime.errors import InputError, strip_url_credentials
from .files import check_size, normalize_table, read_file

GENERATED_TARGET = "label"
DEFAULT_GENERATED_FEATURES = 20  # the default `n_features` of `make_classification`
CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS = 10, 120
DOWNLOAD_CHUNK_BYTES = 1 << 20
type Origin = Source | pd.DataFrame


def get_source_name(origin: Origin) -> str:
    if isinstance(origin, pd.DataFrame):
        return "DataFrame"
    if origin.path:
        return _get_file_name(origin.path).split(".")[0]
    return origin.openml or "generated"


def fetch_table(
    origin: Origin, names: Sequence[str], options: FileOptions, as_text: Collection[str] = ()
) -> pd.DataFrame:
    """Return the table, indexed by row number. `names` starts with the target, and identifies a file's header."""
    if isinstance(origin, pd.DataFrame):
        check_size(*origin.shape)
        return normalize_table(origin.reset_index(drop=True), options)
    if origin.generate is not None:
        return _generate_table(origin.generate, names[0])
    if origin.openml:
        return _fetch_openml_table(origin.openml, origin.version, names[0])
    assert origin.path is not None
    if "://" not in origin.path:
        return read_file(Path(origin.path).expanduser(), names, options, as_text)
    with tempfile.TemporaryDirectory() as directory:
        return read_file(_download_file(origin.path, Path(directory)), names, options, as_text)


def _get_file_name(path: str) -> str:
    return PurePosixPath(unquote(urlsplit(strip_url_credentials(path)).path)).name if "://" in path else Path(path).name


def _download_file(url: str, directory: Path) -> Path:
    path = directory / (_get_file_name(url) or "table.csv")
    timeout = (CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS)
    try:
        with requests.get(url, stream=True, timeout=timeout) as response, path.open("wb") as file:
            response.raise_for_status()
            file.writelines(response.iter_content(DOWNLOAD_CHUNK_BYTES))
    except requests.RequestException as error:
        # `str(error)` can include the query string, which may contain tokens.
        cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        raise InputError(
            f"{strip_url_credentials(url)} could not be fetched ({cause}). Download it, and pass its path as --data.",
            code="download_failed",
        ) from None
    return path


def _generate_table(arguments: dict, target: str) -> pd.DataFrame:
    try:
        check_size(arguments.get("n_samples", 0), arguments.get("n_features", DEFAULT_GENERATED_FEATURES))
        features, labels = make_classification(**{"random_state": 0, **arguments})
    except (TypeError, ValueError) as error:
        code = error.code if isinstance(error, InputError) else "invalid_generate_arguments"
        raise InputError(f"The arguments under `generate` are invalid: {error}", code=code) from None
    return pd.DataFrame(features).add_prefix("x").assign(**{target: labels})


def _fetch_openml_table(name: str, version: int | None, target: str) -> pd.DataFrame:
    try:
        dataset = fetch_openml(name, version=version or "active", as_frame=True, n_retries=1)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The OpenML table {name!r} could not be fetched: {error}. Download it, and pass its path as --data.",
            code="openml_fetch_failed",
        ) from None
    # OpenML's name for the target, often just `class`, is replaced with `target`.
    renames = {} if target in dataset.frame else dict.fromkeys(dataset.target_names[:1], target)
    return dataset.frame.rename(columns=renames)
