"""The definition that a study's run stores: the resolved study file, the parameters and the dataset."""

import io
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, Run
from ruamel.yaml import YAML

from ..config import DEFAULT_PROBLEM, Study, load_study
from ..runtime.errors import InputError, strip_url_credentials
from ..study.metadata import StudyMetadata
from ..study.plan import Plan
from ..tracking.queries import download_artifact, get_run, get_run_kind, require_active
from ..tracking.run_logging import create_dataset, exclude_logged_params, log_batch, log_dataset, log_files
from ..training.search.budget import Budget
from .heartbeat import HEARTBEAT_TIMEOUT_SECONDS, is_alive

DATA_DIGEST_TAG = "imbal.data_digest"
# Keys of the study file that are logged as run parameters.
LOGGED_PARAM_KEYS = (
    "target",
    "positive",
    "prevalence",
    "objective",
    "calibration",
    "trials",
    "time_limit",
    "seed",
    "margin",
    "id",
    "time",
    "weight",
)
# Keys that may differ when a study resumes. The data is compared by its digest instead.
KEYS_IGNORED_ON_RESUME = ("name", "imports", "data", "test_data")


def resolve_definition(plan: Plan) -> dict[str, Any]:
    """Return the study file of `plan` with explicit defaults, absolute paths, and no credentials in its URLs."""
    metadata = plan.metadata
    definition = metadata.study.model_dump(mode="json", exclude_none=True, fallback=repr)
    definition |= {"target": metadata.target, "positive": metadata.positive}
    definition.setdefault("families", {candidate.family_name: {"params": {}} for candidate in plan.candidates})
    definition.setdefault("strategies", {candidate.strategy_name: {"params": {}} for candidate in plan.candidates})
    if metadata.data_name == "generated":
        definition.setdefault("data", {"generate": DEFAULT_PROBLEM})
    sources = (definition.get("data"), definition.get("test_data"), definition.get("extra_positives", {}).get("data"))
    for source in sources:
        if source and (path := source.get("path")):
            source["path"] = strip_url_credentials(path) if "://" in path else str(Path(path).expanduser().resolve())
    return {key: definition[key] for key in Study.model_fields if key in definition}


def log_definition(run: Run, plan: Plan) -> None:
    """Log study.yaml, the parameters and the dataset of `plan` to `run`."""
    metadata, definition, run_id = plan.metadata, resolve_definition(plan), run.info.run_id
    yaml_buffer = io.BytesIO()
    YAML().dump(definition, yaml_buffer)
    log_files(run_id, {"study.yaml": yaml_buffer.getvalue()})
    params = {key: definition.get(key) for key in LOGGED_PARAM_KEYS}
    params |= {f"split_{key}": value for key, value in definition["split"].items()}
    params |= {
        key: ", ".join(definition[key]) or None for key in ("families", "strategies", "drop", "subgroup", "group")
    }
    params |= {f"{key}_cost": cost for key, cost in definition.get("costs", {}).items()}
    params |= {"data": metadata.data_name, "policy": metadata.objective.policy, "assessment": metadata.assessment}
    budget = Budget.from_study(metadata.study, fit_count=len(plan.assessment.folds))
    if budget.stops_on_plateau:
        params["trials"] = f"up to {budget.trials}"
    params |= {f"{split}_positives": counts["positives"] for split, counts in metadata.counts.items()}
    log_batch(run_id, params=exclude_logged_params(run, params), tags={DATA_DIGEST_TAG: metadata.data_digest})
    log_dataset(run_id, create_study_dataset(metadata), "study")


def create_study_dataset(metadata: StudyMetadata) -> Dataset:
    path = metadata.study.data.path if metadata.study.data else None
    return create_dataset(metadata.data_name, metadata.data_digest, path)


def load_definition(study_run: Run) -> dict[str, Any]:
    with download_artifact(study_run, "study.yaml") as path:
        return YAML(typ="safe").load(path)


def get_interrupted_study(run_id: str) -> Run:
    """Return the study run `run_id`, or raise `InputError` if it cannot be resumed."""
    run = require_active(get_run(run_id))
    if get_run_kind(run) != "study" or DATA_DIGEST_TAG not in run.data.tags:
        raise InputError(
            f"The run {run_id} is not a study whose search has started. Pass the id of the parent run to --resume, "
            "or start a new study.",
            code="run_not_resumable",
        )
    if run.info.status == "FINISHED":
        raise InputError(
            f"The study {run_id} is finished, so there is nothing to resume. Omit --resume.",
            code="study_already_finished",
        )
    if is_alive(run):
        raise InputError(
            f"The study {run_id} is still running. Stop it first. If it ran on another host that is now down, retry "
            f"in {HEARTBEAT_TIMEOUT_SECONDS} seconds.",
            code="study_still_running",
        )
    return run


def check_definition_unchanged(study_run: Run, plan: Plan) -> None:
    """Raise `InputError` if the settings or the data of `plan` differ from those that `study_run` recorded."""
    # `load_study` fills in the defaults of keys that an earlier release did not have.
    recorded_definition, current_definition = load_definition(study_run), resolve_definition(plan)
    recorded, current = load_study(recorded_definition).model_dump(), load_study(current_definition).model_dump()
    changes = [key for key in Study.model_fields if key not in KEYS_IGNORED_ON_RESUME and recorded[key] != current[key]]
    if study_run.data.tags[DATA_DIGEST_TAG] != plan.metadata.data_digest:
        changes.insert(0, "the data")
    if changes:
        raise InputError(
            f"The study {study_run.info.run_id} cannot resume, because these inputs have changed: "
            f"{', '.join(changes)}. Revert the changes, or omit --resume to start a new study.",
            code="study_definition_changed",
        )
