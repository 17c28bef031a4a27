"""The user-facing errors, and helpers that validate values and build error messages."""

import difflib
import re
from collections.abc import Iterable
from urllib.parse import urlsplit, urlunsplit

MAX_LISTED_CHOICES = 12


class ImbalError(Exception):
    """An error that the user can fix. The message names the cause and the remedy, and contains no credential."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        """`code` names the kind of failure, for programs and tests. By default it is that of the class."""
        super().__init__(redact_uris(message))
        self.code = code or self.code


class InputError(ImbalError, ValueError):
    """The data, the study file or an argument cannot be used as given."""

    code = "invalid_input"


class ServiceError(ImbalError):
    """The tracking store, the disk or the cluster failed."""

    code = "service_failed"


class Refused(ImbalError):
    """The evidence does not support promoting a model."""

    code = "promotion_refused"


def redact_uris(text: str) -> str:
    """Remove the user, password and query string of every URI in `text`."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", text)


def strip_url_credentials(url: str) -> str:
    """Return `url` without its user, password, query and fragment, whatever characters they contain."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def suggest_alternative(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `word` in `choices`, or else lists the first choices."""
    choices = list(choices)
    if matches := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {matches[0]!r}?"
    if len(choices) > MAX_LISTED_CHOICES:
        choices = [*choices[:MAX_LISTED_CHOICES], "..."]
    return f"Choose from: {', '.join(choices)}."


def check_format_version(subject: str, version: int, max_version: int) -> None:
    """Raise `InputError` if `version` exceeds `max_version`. `subject` starts the message, such as "The model"."""
    if version > max_version:
        raise InputError(
            f"{subject} has format version {version}, and this release reads versions up to {max_version}. "
            "Upgrade imbal-mlflow.",
            code="unsupported_format_version",
        )


def parse_fraction(name: str, value: float | str) -> float:
    """Parse `value`, such as 0.005, '0.5%' or '50 in 10,000', as a fraction strictly between 0 and 1.

    `name` identifies the parameter in error messages.
    """
    try:
        text = str(value)
        if ratio := re.fullmatch(r"\s*(\d[\d,]*)\s*(?:in|per|/)\s*([1-9][\d,]*)\s*", text):
            fraction = int(ratio[1].replace(",", "")) / int(ratio[2].replace(",", ""))
        elif text.endswith("%"):
            fraction = float(text[:-1]) / 100
        else:
            fraction = float(value)
    except TypeError, ValueError:
        raise InputError(
            f"The {name} {value!r:.60} is not a number. Pass a fraction such as 0.001 or 0.1%.", code="invalid_fraction"
        ) from None
    if not 0 < fraction < 1:
        hint = f" For {fraction:g}%, pass {fraction / 100:g}." if 1 <= fraction < 100 else ""
        raise InputError(
            f"The {name} must be strictly between 0 and 1, got {fraction:g}.{hint}", code="fraction_out_of_range"
        )
    return fraction
