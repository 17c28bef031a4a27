"""Parse formatted numbers: either decimal mark, thousands separators, currency signs and units."""

import re
from dataclasses import KW_ONLY, dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import InputError
from .cells import MISSING_NUMBER_TOKENS, describe_first_cell, factorize_texts, is_numeric

Mask = NDArray[np.bool_]
CURRENCY_SIGNS = "$€£¥"
# A suffix that scales or negates its number. A cell without it cannot be assumed to be in the same unit.
SCALING_SUFFIXES = ("k", "m", "mn", "mio", "b", "bn", "thousand", "million", "billion", "cr", "dr")
UNLIMITED_GROUPING = 10**6  # above every number with a single thousands separator
OTHER_MARK = {".": ",", ",": "."}
_PATTERN_BY_DECIMAL_MARK = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{thousands_mark}' ]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d{{1,3}})?$"
    for mark, thousands_mark in OTHER_MARK.items()
}
_SUBSTITUTIONS = (
    ("\N{MINUS SIGN}", "-"),
    (rf" ?[{CURRENCY_SIGNS}%] ?", ""),
    (r"^\((.+)\)$", r"-\1"),  # accounting notation for a negative: (12.5) or 12.5-
    (r"^(.+)-$", r"-\1"),
    ("^true$", "1"),
    ("^false$", "0"),
)
_MISSING_TEXTS = pa.array(MISSING_NUMBER_TOKENS)


@dataclass(frozen=True, eq=False)
class ParsedNumbers:
    values: NDArray[np.float64]  # NaN where a cell is missing, infinite, invalid or ambiguous
    _: KW_ONLY
    is_invalid: Mask  # neither a number nor missing
    is_ambiguous: Mask  # such as 1,234, if the decimal mark is undetermined
    infinities: dict[int, Mask] = field(default_factory=dict)  # the infinite cells of each sign that occurs
    currencies: dict[str, Mask] = field(default_factory=dict)  # the numbers with each currency sign that occurs
    decimal: str | None = None  # the inferred decimal mark, if it is known
    has_thousands_separator: bool = False  # some cell separates thousands with the other mark

    def require_valid(self, column: pd.Series, remedy: str = "Correct it, or leave it empty.") -> NDArray[np.float64]:
        """Return `values`, or raise `InputError` for the first invalid or ambiguous cell of `column`."""
        if self.is_invalid.any():
            raise InputError(
                f"Column {column.name!r} is numeric, but {describe_first_cell(column, self.is_invalid)}. {remedy}",
                code="invalid_number",
            )
        if len(self.currencies) > 1:
            examples = " and ".join(describe_first_cell(column, mask) for mask in list(self.currencies.values())[:2])
            raise InputError(
                f"Column {column.name!r} mixes currencies: {examples}. Convert the amounts to one currency, or move "
                "the sign to a column of its own.",
                code="mixed_currencies",
            )
        if self.is_ambiguous.any():
            raise InputError(
                f"In column {column.name!r}, {describe_first_cell(column, self.is_ambiguous)}, whose mark can be a "
                "thousands separator or a decimal mark. Write it without a separator, or pass the decimal mark: "
                "--decimal . or --decimal ,",
                code="ambiguous_decimal_mark",
            )
        return self.values


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberTexts:
    """The distinct texts of a column, each parsed with both decimal marks. Only one such as 1,234 has two values."""

    codes: NDArray[np.intp]  # of each row
    texts: pa.Array  # normalized
    values_by_mark: dict[str, NDArray[np.float64]]  # NaN where a text is not a finite number with that mark
    is_typed: Mask  # the cell was not a string
    is_invalid: Mask
    infinities: dict[int, Mask]
    currencies: dict[str, Mask]

    @classmethod
    def from_column(cls, column: pd.Series, unit: str = "", *, requires_unit: bool = False) -> Self:
        codes, texts, is_typed = factorize_texts(column)
        infinities = {1: _match_texts(texts, r"^\+?inf(inity)?$"), -1: _match_texts(texts, r"^[-\x{2212}]inf(inity)?$")}
        has_no_value = _to_mask(pc.is_in(texts, _MISSING_TEXTS)) | infinities[1] | infinities[-1]
        if unit:
            unit_pattern = f"^{re.escape(unit)} ?| ?{re.escape(unit)}$"
            if requires_unit:
                texts = pc.if_else(_match_texts(texts, unit_pattern), texts, "")
            texts = pc.replace_substring_regex(texts, unit_pattern, "", max_replacements=1)
        divisors = np.where(_to_mask(pc.ends_with(texts, "%")), 100, 1)
        is_dollars_or_pounds = _match_texts(texts, r"[$£].*,\d{3}")
        currencies = {sign: _to_mask(pc.match_substring(texts, sign)) for sign in CURRENCY_SIGNS}
        for pattern, replacement in _SUBSTITUTIONS:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        point_values, comma_values = (_parse_with_decimal_mark(texts, mark) / divisors for mark in ".,")
        comma_values[is_typed | is_dollars_or_pounds] = np.nan
        is_number = ~(np.isnan(point_values) & np.isnan(comma_values))
        return cls(
            codes=codes,
            texts=texts,
            values_by_mark={".": point_values, ",": comma_values},
            is_typed=is_typed,
            is_invalid=~is_number & ~has_no_value,
            infinities=infinities,
            currencies={sign: mask & is_number for sign, mask in currencies.items()},
        )

    @property
    def has_two_values(self) -> Mask:
        return np.abs(self.values_by_mark["."] - self.values_by_mark[","]) > 0

    def contains_mark(self, mark: str) -> Mask:
        return _to_mask(pc.match_substring(self.texts, mark))

    def requires_mark(self, mark: str) -> bool:
        """Return whether some string is a number only if the decimal mark is `mark`."""
        is_number, is_other_number = (~np.isnan(self.values_by_mark[key]) for key in (mark, OTHER_MARK[mark]))
        return bool((is_number & ~is_other_number & ~self.is_typed).any())

    def resolve_values(self, mark: str, is_resolved: Mask, decimal: str | None = None) -> ParsedNumbers:
        """Return the rows' numbers. A text with two values is parsed with `mark` if `is_resolved`, or is ambiguous."""
        preferred, other = self.values_by_mark[mark], self.values_by_mark[OTHER_MARK[mark]]
        is_ambiguous = self.has_two_values & ~is_resolved
        values = np.where(is_ambiguous, np.nan, np.where(np.isnan(preferred), other, preferred))
        is_grouped = self.contains_mark(OTHER_MARK[mark]) & ~np.isnan(preferred) & ~self.is_typed
        return ParsedNumbers(
            values[self.codes],
            is_invalid=self.is_invalid[self.codes],
            is_ambiguous=is_ambiguous[self.codes],
            infinities={sign: mask[self.codes] for sign, mask in self.infinities.items() if mask.any()},
            currencies={sign: mask[self.codes] for sign, mask in self.currencies.items() if mask.any()},
            decimal=decimal,
            has_thousands_separator=decimal is not None and bool(is_grouped.any()),
        )


def parse_numbers_strictly(column: pd.Series) -> NDArray[np.float64]:
    return read_numbers(column).require_valid(column)


def read_numbers(column: pd.Series, *, unit: str = "") -> ParsedNumbers:
    """Parse `column`, and infer its decimal mark from all of its cells. Every number must have `unit`.

    A trained model infers nothing, and uses `NumberColumn` instead.
    """
    if is_numeric(column):
        values, infinities = column.to_numpy(np.float64, na_value=np.nan), {}
        if (is_infinite := np.isinf(values)).any():
            infinities = {sign: mask for sign in (1, -1) if (mask := values == sign * np.inf).any()}
            values = np.where(is_infinite, np.nan, values)
        all_false, decimal = np.zeros(len(column), bool), "." if (np.floor(values) < values).any() else None
        return ParsedNumbers(
            values, is_invalid=all_false, is_ambiguous=all_false, infinities=infinities, decimal=decimal
        )
    texts = NumberTexts.from_column(column, unit, requires_unit=True)
    required_marks = [mark for mark in ".," if texts.requires_mark(mark)]
    mark = required_marks[0] if len(required_marks) == 1 else column.attrs.get("decimal")
    if mark:
        return texts.resolve_values(mark, np.ones(len(texts.texts), bool), mark)
    # A semicolon separator indicates a locale that writes 1244 as 1.244. A tab indicates neither locale.
    separator, has_integers = column.attrs.get("separator"), np.equal(*texts.values_by_mark.values()).any()
    point_is_default = not required_marks and (separator in (None, ",") or (separator != ";" and not has_integers))
    is_resolved = texts.contains_mark(".") & (texts.is_typed | point_is_default)
    return texts.resolve_values(".", is_resolved, "." if (is_resolved & ~texts.is_invalid).any() else None)


def _parse_with_decimal_mark(texts: pa.Array, mark: str) -> NDArray[np.float64]:
    """Return the value of each text, or NaN if it is not a finite number with the decimal mark `mark`."""
    is_valid = pc.match_substring_regex(texts, _PATTERN_BY_DECIMAL_MARK[mark])
    digits = pc.replace_substring_regex(pc.if_else(is_valid, texts, None), rf"^\+|[{OTHER_MARK[mark]}' ]", "")
    values = pc.cast(pc.replace_substring(digits, mark, "."), pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.isinf(values), np.nan, values)


def _match_texts(texts: pa.Array, pattern: str) -> Mask:
    return _to_mask(pc.match_substring_regex(texts, pattern))


def _to_mask(booleans: pa.Array) -> Mask:
    return booleans.to_numpy(zero_copy_only=False)
