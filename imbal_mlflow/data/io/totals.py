"""Refuse a spreadsheet whose last rows hold totals, which would otherwise be read as cases."""

import re
from collections.abc import Generator, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from ...runtime.errors import InputError
from ...runtime.schema.cells import is_numeric

TAIL_ROWS = 1_000  # the last rows, with which a total is compared
FOOTER_ROWS = 3  # the last non-blank rows, which are tested
MIN_SUMMED_CELLS = 10  # non-zero cells; fewer can add up to a later cell by chance
SUM_TOLERANCE = 1e-3  # relative, for a total that was rounded
_CAPTION = re.compile(r"(grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|average|mean", re.IGNORECASE)


def refuse_total_rows(path: Path, chunks: Iterable[pd.DataFrame]) -> Generator[pd.DataFrame]:
    """Yield `chunks`, which are indexed by line number. Then raise `InputError` if they end in a row of totals."""
    tail, sums = None, pd.Series(dtype=float)
    for chunk in chunks:
        numbers = chunk[[name for name, column in chunk.items() if is_numeric(column)]]
        sums = sums.add(numbers.sum().astype(float), fill_value=0)
        chunk_tail = chunk.dropna(how="all").tail(TAIL_ROWS)
        tail = chunk_tail if tail is None else pd.concat([tail, chunk_tail]).tail(TAIL_ROWS)
        yield chunk
    if tail is None or len(tail) <= FOOTER_ROWS:
        return
    for line_number, row in tail.tail(FOOTER_ROWS).iterrows():
        cells = row.dropna()
        if _has_total_caption(cells, tail) or _has_column_sums(cells, tail, sums):
            raise InputError(
                f"Line {line_number:,} of {path}, which starts with {str(cells.iloc[0])[:40]!r}, is a row of totals. "
                "Remove it and any subtotals, so that each row is one case.",
                code="total_row",
            )


def _has_total_caption(cells: pd.Series, tail: pd.DataFrame) -> bool:
    """Return whether `cells` are a caption such as Total, which is no category of its column, followed by figures."""
    caption, *figures = cells
    return (
        _CAPTION.fullmatch(str(caption).strip(" :")) is not None
        and tail[cells.index[0]].eq(caption).sum() == 1
        and all(re.search(r"\d|^\W*$", str(figure)) for figure in figures)
    )


def _has_column_sums(cells: pd.Series, tail: pd.DataFrame, sums: pd.Series) -> bool:
    """Return whether at least half of the numbers in `cells` are the sum of their column. `sums` include `cells`."""
    numbers = pd.to_numeric(cells[cells.index.intersection(sums.index)], errors="coerce").astype(float).dropna()
    sum_count = 0
    for name, number in numbers[np.isclose(2 * numbers, sums[numbers.index], rtol=SUM_TOLERANCE, atol=0)].items():
        # Signed values can cancel, so that any cell equals the sum of the others. A total also exceeds them all.
        magnitudes = pd.to_numeric(tail[name], errors="coerce").abs()
        is_largest = np.isfinite(number) and (magnitudes >= abs(number)).sum() == 1
        sum_count += bool(is_largest and (magnitudes > 0).sum() > MIN_SUMMED_CELLS)
    return sum_count > 0 and 2 * sum_count >= len(numbers)
