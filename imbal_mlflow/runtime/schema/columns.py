"""The four kinds of column. Each parses its cells in the format that was inferred in training."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ..errors import InputError
from .cells import (
    FOLDED_NA_VALUES,
    PANDAS_NA_VALUES,
    describe_first_cell,
    describe_first_row,
    is_numeric,
    is_rounded_integer,
    normalize_category,
    normalize_code,
)
from .date_format import OFFSET_ZONE, DateFormat
from .dates import SECONDS_PER_HOUR
from .durations import read_durations
from .numbers import OTHER_MARK, SCALING_SUFFIXES, NumberTexts, ParsedNumbers, read_numbers
from .parsed_rows import Categories, hash_character_ngrams, hash_keys

MAX_DAYLIGHT_SAVING_SECONDS = SECONDS_PER_HOUR
_STRING_REMEDY = (
    "Pass this column's cells as strings: in a JSON request, or with pd.read_csv(dtype=str, keep_default_na=False)."
)


@dataclass(frozen=True)
class NumberColumn:
    kind: ClassVar[str] = "number"
    name: str
    _: KW_ONLY
    decimal: str | None = None
    # A cell such as 1.250, whose only mark is not `decimal`, is in thousands if that makes it less than this.
    grouping_limit: int = 0
    overrides_option: bool = False  # training had a --decimal, which the column contradicted
    unit: str = ""
    currency: str = ""
    is_duration: bool = False  # or a time of day; both are parsed as seconds
    infinite_signs: list[int] | None = None  # of the infinities in training; with None, an infinity is missing

    def parse_cells(self, column: pd.Series) -> NDArray[np.float64]:
        return self.parse_numbers(column).values

    def parse_numbers(self, column: pd.Series) -> ParsedNumbers:
        """Parse `column`. Its other cells can cause a cell to be refused, but never change that cell's value."""
        if self.is_duration:
            numbers = read_durations(column)
            numbers.require_valid(column, "Write a duration or a time of day, such as 22:45:00, or leave it empty.")
            return numbers
        requires_unit = self.unit in SCALING_SUFFIXES
        if is_numeric(column) and not requires_unit:
            numbers = read_numbers(column)
            if column.attrs.get("is_pyfunc_input") and self.decimal == "," and column.dtype.kind == "f":
                self._check_points(column, numbers.values)
        else:
            numbers = self._resolve_marks(
                NumberTexts.from_column(column, self.unit, requires_unit=requires_unit), column
            )
        numbers.require_valid(column, f"Write a number{self.unit and f' in {self.unit!r}'}, or leave it empty.")
        for sign, mask in numbers.currencies.items():
            if self.currency not in ("", sign):
                raise InputError(
                    f"Column {self.name!r} was in {self.currency} in training, but "
                    f"{describe_first_cell(column, mask)}. Convert the amounts to {self.currency}.",
                    code="mixed_currencies",
                )
        for infinite_sign, mask in numbers.infinities.items():
            if self.infinite_signs is not None and infinite_sign not in self.infinite_signs:
                raise InputError(
                    f"In column {self.name!r}, {describe_first_cell(column, mask)}, which training did not have. "
                    f"Correct it, leave it empty, or pass --missing={infinite_sign * np.inf}.",
                    code="unexpected_infinity",
                )
        return numbers

    def _resolve_marks(self, texts: NumberTexts, column: pd.Series) -> ParsedNumbers:
        """Parse each text such as 1.250 with the user's decimal mark, or else with that of training."""
        user_mark = None if self.overrides_option else column.attrs.get("decimal")
        mark = user_mark or self.decimal or "."
        is_resolved = np.full(len(texts.texts), not texts.requires_mark(OTHER_MARK[mark]))
        if not user_mark:
            is_resolved &= texts.contains_mark(mark) | (np.abs(texts.values_by_mark[mark]) < self.grouping_limit)
            is_resolved &= bool(self.decimal) or column.attrs.get("separator") in (None, ",")
        return texts.resolve_values(mark, is_resolved)

    def _check_points(self, column: pd.Series, values: NDArray[np.float64]) -> None:
        """Refuse floats that `pd.read_csv` may have parsed from texts such as 12.500, which training reads as 12500."""
        magnitudes = np.abs(values)
        is_ambiguous = (magnitudes >= 1) & (magnitudes * 1000 < self.grouping_limit) & (values.round(3) == values)
        has_other_format = (~is_ambiguous & ((magnitudes % 1 > 0) | (magnitudes >= 1000))).any()
        if is_ambiguous.any() and not has_other_format:
            raise InputError(
                f"Column {self.name!r} had a decimal comma in training, and "
                f"{describe_first_cell(column, is_ambiguous)}, whose point may have been a thousands separator. "
                f"{_STRING_REMEDY}",
                code="ambiguous_decimal_mark",
            )

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "name": self.name,
            "decimal": self.decimal,
            "grouping_limit": self.grouping_limit,
            "overrides_option": self.overrides_option,
            "unit": self.unit,
            "currency": self.currency,
            "is_duration": self.is_duration,
            "infinite_signs": self.infinite_signs,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            name=stored["name"],
            decimal=stored["decimal"],
            grouping_limit=stored["grouping_limit"],
            overrides_option=stored["overrides_option"],
            unit=stored["unit"],
            currency=stored["currency"],
            is_duration=stored["is_duration"],
            infinite_signs=stored["infinite_signs"],
        )


@dataclass(frozen=True)
class CategoryColumn:
    kind: ClassVar[str] = "category"
    name: str
    _: KW_ONLY
    is_high_cardinality: bool = False  # too many distinct values for a one-hot encoding
    # The hashes of the keys that several codes normalize to, such as 038 and 38.
    ambiguous_code_hashes: list[int] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)  # maps a key to an equivalent one, such as True to yes
    is_boolean: bool = False  # a value outside `aliases` is then an error, and not an unseen category
    has_na_category: bool = False  # NA or None is one of its categories, and not a missing value

    def parse_cells(self, column: pd.Series) -> Categories:
        codes, distinct = pd.factorize(column)
        if self.has_na_category and column.attrs.get("is_pyfunc_input") and (codes < 0).any():
            raise InputError(
                f"Column {self.name!r} has a category such as NA or None, which pandas' CSV parser turns into NaN, and "
                f"{describe_first_row(column, codes < 0)} is NaN or null. {_STRING_REMEDY} Pass a missing value as an "
                "empty string.",
                code="ambiguous_missing_value",
            )
        cells = [*distinct.tolist(), ""]
        if (is_rounded := np.array(list(map(is_rounded_integer, cells)))).any():
            raise InputError(
                f"In column {self.name!r}, {describe_first_cell(column, is_rounded[codes])}, a float that has lost the "
                f"last digits of its identifier. One null turns a column of integers into floats. {_STRING_REMEDY}",
                code="rounded_identifier",
            )
        keys = np.array(list(map(self._normalize_cell, cells)), object)
        if self.ambiguous_code_hashes:
            for index in np.flatnonzero(np.isin(hash_keys(keys), self.ambiguous_code_hashes)):
                if not isinstance(cells[index], str):
                    raise InputError(
                        f"Column {self.name!r} holds codes that differ only in their zeros, such as 038 and 38, and "
                        f"{describe_first_cell(column, codes == index)} as a number. {_STRING_REMEDY}",
                        code="ambiguous_category_code",
                    )
                keys[index] = normalize_code(cells[index])
        if self.is_boolean and (is_unknown := ~np.isin(keys, ["", *self.aliases.values()])).any():
            raise InputError(
                f"Column {self.name!r} is boolean (yes or no), but {describe_first_cell(column, is_unknown[codes])}. "
                "Correct it, or leave it empty.",
                code="invalid_boolean",
            )
        merged_codes, keys = pd.factorize(keys)
        return Categories(merged_codes[codes].astype(np.int32), hash_keys(keys), keys)

    def _normalize_cell(self, cell: object) -> str:
        key = "" if not self.has_na_category and str(cell).strip() in PANDAS_NA_VALUES else normalize_category(cell)
        return self.aliases.get(key, key)

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "name": self.name,
            "many": self.is_high_cardinality,
            "twins": self.ambiguous_code_hashes,
            "aliases": self.aliases,
            "closed": self.is_boolean,
            "has_na": self.has_na_category,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            name=stored["name"],
            is_high_cardinality=stored["many"],
            ambiguous_code_hashes=stored["twins"],
            aliases=stored["aliases"],
            is_boolean=stored["closed"],
            has_na_category=stored["has_na"],
        )


@dataclass(frozen=True)
class DateColumn:
    kind: ClassVar[str] = "date"
    name: str
    _: KW_ONLY
    parts: list[str]
    format: DateFormat = field(default_factory=DateFormat)
    seconds_per_unit: float | None = None  # of a numeric time column

    def parse_cells(self, column: pd.Series) -> NDArray[np.float64]:
        if self.seconds_per_unit:
            return NumberColumn(self.name).parse_cells(column) * self.seconds_per_unit
        return self.format.parse_cells(column).seconds

    def parse_local_seconds(self, column: pd.Series, *, requires_training_zone: bool = False) -> NDArray[np.float64]:
        """Return each time on the clock of its zone, so that a day starts at the local midnight."""
        if self.seconds_per_unit:
            return self.parse_cells(column)
        dates = self.format.parse_cells(column)
        if requires_training_zone and self.format.zone == OFFSET_ZONE:
            distances = np.abs(dates.utc_offsets - dates.utc_offsets.clip(*self.format.offset_range))
            if (is_foreign := (distances > MAX_DAYLIGHT_SAVING_SECONDS) & ~np.isnan(dates.seconds)).any():
                raise InputError(
                    f"In column {self.name!r}, {describe_first_cell(column, is_foreign)}, whose offset is not of the "
                    "zone of the training times, so its local day is unknown. Write the times with their local offset.",
                    code="unexpected_time_zone",
                )
        return dates.seconds + dates.utc_offsets

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "name": self.name,
            "parts": self.parts,
            **self.format.to_dict(),
            "seconds_a_unit": self.seconds_per_unit,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            name=stored["name"],
            parts=stored["parts"],
            format=DateFormat.from_dict(stored),
            seconds_per_unit=stored["seconds_a_unit"],
        )


@dataclass(frozen=True)
class TextColumn:
    kind: ClassVar[str] = "text"
    name: str

    def parse_cells(self, column: pd.Series) -> sparse.csr_array:
        codes, distinct = pd.factorize(column)
        keys = ["" if key in FOLDED_NA_VALUES else key for key in map(normalize_category, distinct.tolist())]
        return hash_character_ngrams([*keys, ""])[codes]

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "name": self.name}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(name=stored["name"])


type Column = NumberColumn | CategoryColumn | DateColumn | TextColumn
COLUMN_TYPES: dict[str, type[Column]] = {
    NumberColumn.kind: NumberColumn,
    CategoryColumn.kind: CategoryColumn,
    DateColumn.kind: DateColumn,
    TextColumn.kind: TextColumn,
}
