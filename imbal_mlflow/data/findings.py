"""The results of checks."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ..runtime.errors import InputError

NO_SKILL = "no_skill"


@dataclass(frozen=True)
class Finding:
    """The result of a check. Findings are logged, so `evidence` names columns and counts but never cell values."""

    code: str
    severity: Literal["stop", "warning", "note"]
    evidence: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"[{self.code}] {self.evidence} {self.remedy}".strip()

    def to_dict(self) -> dict[str, str]:
        return {"code": self.code, "severity": self.severity, "evidence": self.evidence, "remedy": self.remedy}


def format_option(name: str, columns: Iterable[str]) -> str:
    """Return the option `name` with the value `columns`, in the syntax of both the CLI and `mlflow run`."""
    value = shlex.quote(",".join(columns))
    return f"--{name} {value} (mlflow run: -P {name}={value})"


class CheckFailedError(InputError):
    """At least one of `findings` has the severity "stop"."""

    code = "check_failed"
    findings: Sequence[Finding] = ()


def raise_if_stopped(findings: Sequence[Finding]) -> None:
    if stop_messages := [str(finding) for finding in findings if finding.severity == "stop"]:
        error = CheckFailedError("\n".join(["The checks stopped the study.", *stop_messages]))
        error.findings = findings
        raise error
