"""Output of tables, findings and verdicts to a terminal or a log."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..data.findings import Finding
from .printing import escape_control_characters
from .report_data import ReportData
from .tables import Cell, TextTable
lazy from ..study.metadata import StudyMetadata

LOG_WIDTH_CHARS = 150  # the console width if the output is not a terminal
MIN_INLINE_BOUNDS_WIDTH_CHARS = 118  # a narrower console prints a cell's bounds on a second line
MAX_UNWRAPPED_LABEL_CHARS = 29  # a table's first column may wrap only if it has a longer value


def create_console(*, stderr: bool = False) -> Console:
    """Return a console that prints text verbatim, so that brackets in a column name are not parsed as markup."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = LOG_WIDTH_CHARS
    return console


def print_text(console: Console, text: str, style: str | None = None) -> None:
    # soft_wrap leaves line wrapping to the terminal, so that commands and links can be copied whole.
    console.print(escape_control_characters(text), style=style, soft_wrap=True)


def show_findings(console: Console, findings: Iterable[Finding]) -> None:
    for finding in findings:
        style = None if finding.severity == "note" else "yellow"
        print_text(console, f"{finding.severity.capitalize()} {finding}", style)


def show_counts(console: Console, metadata: StudyMetadata) -> None:
    """Print the target, the positive label, and the positive count and row count of each split."""
    splits = ("train", "validation", "promise", "test") if metadata.assessment == "holdout" else ("test",)
    split_counts = ", ".join(
        f"{counts['positives']:,} of {sum(counts.values()):,} {'threshold-setting' if split == 'promise' else split}"
        for split, counts in metadata.counts.items()
        if counts["positives"] and split in splits
    )
    fold_unit = {"cross_fit": "outer folds", "walk_forward": "later periods"}.get(metadata.assessment)
    suffix = f" rows, in {metadata.outer_fold_count} {fold_unit}" if fold_unit else ""
    print_text(
        console, f"Target {metadata.target!r}, positive label {metadata.positive!r}. Positives: {split_counts}{suffix}."
    )


def show_report(console: Console, report: ReportData, findings: Iterable[Finding] | None = None) -> None:
    """Print `findings` (default: `report.findings`), then the tables and the verdict of `report`."""
    show_findings(console, report.findings if findings is None else findings)
    for table in report.tables:
        show_table(console, table)
    show_verdict(console, report.verdict)


def show_verdict(console: Console, sentences: Iterable[str]) -> None:
    console.print()
    for index, sentence in enumerate(sentences):
        print_text(console, sentence, "bold" if index == 0 else None)


def show_table(console: Console, table: TextTable) -> None:
    console.print()
    print_text(console, table.caption, "bold")
    console.print(_build_rich_table(table, is_narrow=console.width < MIN_INLINE_BOUNDS_WIDTH_CHARS))


def _build_rich_table(table: TextTable, *, is_narrow: bool) -> Table:
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column_name in table.header:
        rich_table.add_column(Text(escape_control_characters(column_name)), overflow="fold")
    rich_table.columns[0].no_wrap = max(len(row[0][0]) for row in table.rows) <= MAX_UNWRAPPED_LABEL_CHARS
    for index, row in enumerate(table.rows):
        cells = [_build_rich_cell(cell, is_narrow=is_narrow) for cell in row]
        is_highlighted = index == table.highlighted_index
        if is_highlighted:
            cells[0].append(" *")
        rich_table.add_row(*cells, style="bold" if is_highlighted else None)
    return rich_table


def _build_rich_cell(cell: Cell, *, is_narrow: bool) -> Text:
    value, bounds = cell
    text = Text.assemble(escape_control_characters(value))
    if bounds:
        text.append(f"\n{bounds}" if is_narrow else f" ({bounds})", "dim")
    return text
