"""The sections of a study (tables, splits, families, threshold and costs), and the formats that each accepts."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    field_validator,
    model_validator,
)

from ..runtime.errors import InputError, parse_fraction, suggest_alternative

ENVIRONMENT_PREFIX = "env:"
PYTHON_OBJECT_PREFIX = "a Python object: "
MAX_REPR_LENGTH = 2000  # characters
MAX_FOLDS = 100


def resolve_environment_reference(value: str) -> str:
    """Return the value of the environment variable NAME if `value` is `env:NAME`, and otherwise `value`."""
    if not value.startswith(ENVIRONMENT_PREFIX):
        return value
    if resolved := os.environ.get(name := value.removeprefix(ENVIRONMENT_PREFIX)):
        return resolved
    raise InputError(
        f"The environment variable {name!r} of {value} is not set. Export it with the URL as its value.",
        code="missing_environment_variable",
    )


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key in values:
                if key not in cls.model_fields:
                    suggestion = suggest_alternative(str(key), cls.model_fields)
                    raise InputError(f"Unknown key {key!r}. {suggestion}", code="unknown_key")
        return values


def to_list(value: Any) -> Any:
    """Wrap a string or a number in a list. Return any other `value` unchanged."""
    return [value] if isinstance(value, str | int | float) else value


def _normalize_components(components: Any) -> Any:
    """Accept `[a, b]` and `{a: null}` for `{a: {}, b: {}}`, and `{a: estimator}` for `{a: {use: estimator}}`."""
    components = to_list(components)
    if isinstance(components, list | tuple) and all(isinstance(name, str) for name in components):
        return {name: {} for name in components}
    if not isinstance(components, Mapping):
        return components
    return {name: _normalize_component(component) for name, component in components.items()}


def _normalize_component(component: Any) -> Any:
    if component is None:
        return {}
    return component if isinstance(component, Mapping | Component) else {"use": component}


def _serialize_object(value: Any) -> Any:
    """Replace a Python object, which a study file cannot store, with its `repr` without memory addresses."""
    if value is None or isinstance(value, str | int | float):
        return value
    return PYTHON_OBJECT_PREFIX + " ".join(re.sub(r" at 0x\w+", "", repr(value)).split())[:MAX_REPR_LENGTH]


def to_text(value: Any) -> Any:
    """Convert a bool or a path to a string. Return any other `value` unchanged."""
    return str(value) if isinstance(value, bool | Path) else value


Fraction = Annotated[
    float, BeforeValidator(lambda value: parse_fraction("value", value), json_schema_input_type=float | str)
]
Margin = Annotated[
    float,
    BeforeValidator(
        lambda value: 0.0 if re.fullmatch(r"0*\.?0+\.?%?", str(value)) else parse_fraction("margin", value),
        json_schema_input_type=float | str,
    ),
]
Object = Annotated[Any, PlainSerializer(_serialize_object, when_used="json")]
Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Names = Annotated[tuple[str, ...], BeforeValidator(to_list, json_schema_input_type=str | list[str | float])]
Cost = Annotated[Annotated[float, Field(gt=0)] | str, Field(union_mode="left_to_right")]


class Range(Section):
    """The values to search for one parameter: `low` to `high` on a `scale`, or `choices`."""

    low: float | None = None
    high: float | None = None
    scale: Literal["linear", "log", "integer"] = "linear"
    choices: Annotated[list[Any], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.choices is None:
            if self.low is None or self.high is None or self.low >= self.high:
                raise ValueError(f"Set `low` below `high`, or set `choices`; got low={self.low} and high={self.high}.")
            if self.scale == "log" and self.low <= 0:
                raise ValueError(f"scale='log' requires `low` above 0, got low={self.low}.")
        return self


def list_possible_values(parameter: Any) -> list[Any]:
    """Return the fixed value of `parameter`, its choices, or the two bounds of its range."""
    if not isinstance(parameter, Range):
        return [parameter]
    return parameter.choices or [parameter.low, parameter.high]


Parameter = Annotated[
    Annotated[Range, Tag("")] | Annotated[Any, Tag("fixed")],
    Discriminator(lambda value: "" if isinstance(value, Mapping | Range) else "fixed"),
]


class Component(Section):
    """A model family or a strategy: built in, or your own."""

    use: Object = Field(None, description="Import path of a classifier, a pipeline or a sampler, or of its factory.")
    params: dict[str, Parameter] = Field({}, description="A fixed value or a range for each parameter.")


Components = Annotated[
    dict[str, Component],
    Field(min_length=1),
    BeforeValidator(_normalize_components, json_schema_input_type=list[str] | dict[str, Component | None]),
]


class Source(Section):
    """Where a table comes from. Plain text is a path."""

    path: str | None = Field(
        None, description="A file, an http(s) URL, or env:NAME for the value of that environment variable."
    )
    openml: str | None = Field(None, description="The name of an OpenML table.")
    version: int | None = Field(None, description="Its OpenML version.")
    generate: dict[str, Any] | None = Field(None, description="Arguments of scikit-learn's make_classification.")

    @field_validator("path")
    @classmethod
    def _resolve_path(cls, path: str | None) -> str | None:
        return None if path is None else resolve_environment_reference(path)

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if [self.path, self.openml, self.generate].count(None) != 2:
            raise ValueError("Set exactly one of `path`, `openml` and `generate`.")
        return self


Data = Annotated[
    Source,
    BeforeValidator(
        lambda value: {"path": str(value)} if isinstance(value, str | Path) else value,
        json_schema_input_type=str | Source,
    ),
]


class Splitting(Section):
    test: Share | None = Field(None, description="Hold out this share of the rows for test; 0 for none.")
    outer_folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = Field(
        None, description="Score the rows in this many outer folds, or with `time` in this many later periods."
    )
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = Field(
        None, description="Default: by the size of the table."
    )
    validation: Share | None = Field(None, description="One validation split in place of folds; 0 for none.")
    gap: str | None = Field(None, description="Time left out between periods, such as '7 days'.")
    time_unit: Literal["ms", "s", "min", "h", "D"] | None = Field(None, description="Unit of a numeric time column.")
    seed: Seed | None = Field(None, description="Default: the study's seed.")
    validation_seed: Seed | None = Field(None, description="Default: the split's seed.")

    @model_validator(mode="after")
    def _check_exclusive_keys(self) -> Self:
        if self.folds and self.validation is not None:
            raise ValueError(
                f"Set `folds` or `validation`, not both; got folds={self.folds} and validation={self.validation}."
            )
        if self.outer_folds and self.test is not None:
            raise ValueError(
                "Set `outer_folds` (--outer-folds) or `test` (--test-share), not both; "
                f"got outer_folds={self.outer_folds} and test={self.test}."
            )
        return self


def _parse_budget(value: Any) -> float | str:
    """Return a share of the rows, or a count per period in the format "200/day"."""
    match = re.fullmatch(r"\s*(\S+?)\s*(?:/|\sper\s|\san?\s)\s*([a-z]+)\s*", str(value).lower())
    if not match:
        return parse_fraction("value", value)
    count, period = match.groups()
    if not re.fullmatch(r"[1-9]\d{0,2}(,?\d{3})*", count) or period not in ("hour", "day", "week"):
        raise ValueError(f"budget={value!r} must be a whole number of cases per hour, day or week, such as 200/day.")
    return f"{count.replace(',', '')}/{period}"


class Threshold(Section):
    """The rule that turns scores into flags. Give one key."""

    f_beta: Annotated[float, Field(gt=0)] | None = None
    cost: Literal[True] | None = None
    budget: Annotated[float | str, BeforeValidator(_parse_budget)] | None = Field(
        None, description="A share of the cases, or a count such as 200/day, 10/hour or 1000/week."
    )
    max_fpr: Fraction | None = None
    min_recall: Fraction | None = None
    min_precision: Fraction | None = None
    fixed: Annotated[float, Field(ge=0, le=1)] | None = None

    @model_validator(mode="after")
    def _check_single_rule(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError(f"Set exactly one of: {', '.join(Threshold.model_fields)}.")
        return self


def parse_threshold_rule(rule: Any) -> Any:
    """Convert 'f1', 'cost', 'max_fpr=0.01' or a bare number to the keys of a `Threshold`."""
    if not isinstance(rule, str | int | float):
        return rule
    name, _, value = (part.strip() for part in str(rule).partition("="))
    if re.fullmatch(r"[\d.e-]+", name):
        return {"fixed": name}
    return {"f1": {"f_beta": 1}, "cost": {"cost": True}}.get(name, {name: value})


class Costs(Section):
    """What each mistake costs: a number, or the column that holds it."""

    false_alarm: Cost = 1.0
    miss: Cost = 1.0


class Thinning(Section):
    positives: int = Field(gt=0)
    negatives: int = Field(gt=0)


class ExtraPositives(Section):
    """Positives added to a representative table: some for test, the rest for development."""

    data: Data | None = Field(None, description="A table whose positives are added.")
    thin_to: Thinning | None = Field(None, description="Thin the main table; its other positives become the extras.")
    test: Annotated[int, Field(ge=0)] | None = Field(None, description="How many of the extras join a hold-out set.")

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if (self.data is None) == (self.thin_to is None):
            raise ValueError("Set exactly one of `data` and `thin_to`.")
        return self


class FileOptions(Section):
    """Settles what a file leaves ambiguous, as in ``FileOptions(separator=";", date_format="%d/%m/%Y")``."""

    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = Field(None, description="Default: sniffed.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    encoding: str = Field("utf-8-sig", description="Such as cp1252 or utf-16.")
    sheet: str | None = Field(None, description="Default: the Excel sheet that names the target.")
    date_format: str | None = Field(None, description="The spelling of dates, such as %d/%m/%Y.")
    no_header: bool = Field(False, description="The first row holds data. The columns are column_1 and so on.")
    missing: Names = Field((), description="Further spellings of a missing value.")
