"""The keys of a study, and the validation of their combinations."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from .sections import (
    Components,
    Costs,
    Data,
    ExtraPositives,
    FileOptions,
    Fraction,
    Margin,
    Names,
    Object,
    Seed,
    Share,
    Splitting,
    Threshold,
    parse_threshold_rule,
    to_text,
)

MAX_REPEATS = 100
# The arguments of `make_classification` for a study without `data`.
DEFAULT_PROBLEM = {
    "n_samples": 60_000,
    "n_features": 20,
    "n_informative": 8,
    "weights": [0.99],
    "flip_y": 0.01,
    "class_sep": 0.9,
    "random_state": 0,
}


class Study(FileOptions):
    """One comparison of imbalance strategies on one table."""

    name: str | None = Field(None, description="The run's name. Default: from the data and the target.")
    data: Data | None = Field(None, description="Default: a generated problem.")
    test_data: Data | None = Field(None, description="Test rows in a table of their own.")
    extra_positives: ExtraPositives | None = None
    target: str | None = Field(None, description="The column of labels.")
    positive: Annotated[str | None, BeforeValidator(to_text, json_schema_input_type=str | float | bool | None)] = Field(
        None, description="The event's label. Default: the rarer one."
    )
    prevalence: Fraction | None = Field(None, description="The share of positives where the model will be used.")

    id: str | None = Field(None, description="Column that names each row, for pairing with outside models.")
    group: Names = Field((), description="Columns whose values never lie on two sides of a split.")
    time: str | None = Field(None, description="Column by which validation and test follow training.")
    weight: str | None = Field(None, description="Column of sample weights.")
    subgroup: Names = Field((), description="Columns by which test rates are broken down.")
    drop: Names = Field((), description="Columns that are not features.")
    keep: Names = Field((), description="Columns that are features although a check objects.")
    categorical: Names = Field((), description="Columns whose numbers are codes.")
    text: Names = Field((), description="Columns of free text, where that is not found by itself.")

    split: Splitting = Splitting()
    cv: Object = Field(None, description="In Python, a scikit-learn splitter for the validation folds.")
    imports: Names = Field((), description="Folders in which `use` looks first. A study file's own is one of them.")
    families: Components | None = Field(None, description="Default: logistic and xgboost.")
    strategies: Components | None = Field(None, description="Default: all that are built in.")
    trials: Annotated[int, Field(ge=1)] | None = Field(
        None,
        description=(
            "For each candidate in each fit. Default: up to 20, or 8 with outer folds, until the search is flat."
        ),
    )
    time_limit: Annotated[float, Field(gt=0)] | None = Field(None, description="Seconds for the whole study.")
    objective: Literal["average_precision", "roc_auc", "brier", "log_loss", "f1", "policy"] = "average_precision"
    calibration: Literal["sigmoid", "prior", "none"] = "sigmoid"
    threshold: Annotated[
        Threshold, BeforeValidator(parse_threshold_rule, json_schema_input_type=Threshold | str | float)
    ] = Threshold(f_beta=1)
    confidence: Share = Field(0.95, description="With which a cap or floor is met; 0 for the plain empirical rule.")
    costs: Costs | None = None
    margin: Margin = Field(0.02, description="A smaller gain is no gain. Of a loss or a cost, it is a share of none's.")
    seed: Seed = 0
    repeats: int = Field(1, ge=1, le=MAX_REPEATS, description="Run over this many seeds and report the spread.")

    @property
    def split_seed(self) -> int:
        return self.seed if self.split.seed is None else self.split.seed

    @model_validator(mode="after")
    def _check_key_combinations(self) -> Self:
        split, extra_positives = self.split, self.extra_positives
        if self.threshold.cost and not self.costs:
            raise ValueError("threshold='cost' needs costs: add --miss-cost and --false-alarm-cost, or `costs`.")
        if isinstance(self.threshold.budget, str) and not self.time:
            raise ValueError(
                f"threshold.budget={self.threshold.budget!r} is per hour, day or week, so it needs a time column: "
                "add --time."
            )
        if split.gap and not self.time:
            raise ValueError(f"split.gap={split.gap!r} needs a time column: add --time.")
        if extra_positives and (self.group or self.time or self.test_data):
            raise ValueError("`extra_positives` needs a stratified split: remove `group`, `time` and `test_data`.")
        if split.validation == 0 and self.calibration == "sigmoid":
            raise ValueError(
                "calibration='sigmoid' needs validation rows, but split.validation=0: set `calibration` to prior or "
                "none."
            )
        if split.validation == 0 and split.test == 0 and not self.test_data:
            raise ValueError(
                "split.test=0 and split.validation=0 leave no rows to evaluate on: set one of them above 0."
            )
        if split.outer_folds and (self.test_data or (extra_positives and extra_positives.test)):
            raise ValueError(
                f"split.outer_folds={split.outer_folds} tests on the rows of `data`: remove `outer_folds`, or "
                "`test_data` and `extra_positives.test`."
            )
        if self.cv is not None and (split.folds or split.validation is not None):
            raise ValueError("Set `cv`, or `folds` or `validation` under `split`, but not both.")
        if conflicts := set(self.drop) & set(self.keep):
            raise ValueError(f"The columns {sorted(conflicts)} are in both `drop` and `keep`: remove them from one.")
        return self
