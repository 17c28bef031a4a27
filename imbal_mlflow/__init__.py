"""Rare-event classification for MLflow: rebalancing, thresholds and prevalence, with honest intervals.

The imports are lazy, so that the command line and the plugin start quickly.
"""

from .runtime.errors import ImbalError, InputError, Refused, ServiceError
lazy from .config import FileOptions
lazy from .estimator import RareEventClassifier
lazy from .evaluation.external_scores import evaluate, rows_needed
lazy from .monitoring.audit import audit
lazy from .monitoring.monitor import MonitoredBatch, monitor
lazy from .plugin.compare import compare
lazy from .plugin.log_scores import log_scores
lazy from .registry.registration import register
lazy from .report import figures
lazy from .runner.result import TrackedStudy
lazy from .runner.study_runner import run_study

__all__ = [
    "FileOptions",
    "ImbalError",
    "InputError",
    "MonitoredBatch",
    "RareEventClassifier",
    "Refused",
    "ServiceError",
    "TrackedStudy",
    "audit",
    "compare",
    "evaluate",
    "figures",
    "log_scores",
    "monitor",
    "register",
    "rows_needed",
    "run_study",
]
