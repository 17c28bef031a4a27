"""The sentence that describes a study's assessment. Its row counts sum to the row count of the input table."""

lazy from ..study.metadata import StudyMetadata


def describe_assessment(metadata: StudyMetadata) -> str:
    fold_count, untested_count = metadata.outer_fold_count, metadata.untested_row_count
    tested = f"{len(metadata.test_rows):,} ({metadata.counts['test']['positives']:,} positives)"
    guarantee_row_count = sum(metadata.counts.get("promise", {}).values())
    guarantee_clause = f", of which {guarantee_row_count:,} only set its threshold" if guarantee_row_count else ""
    unused_clause = f"; {metadata.unused_row_count:,} are not used" if metadata.unused_row_count else ""
    prefix, suffix = f"Of the {metadata.read_row_count:,} rows, ", f"{guarantee_clause}{unused_clause}."
    if metadata.assessment == "holdout":
        return (
            f"{prefix}{tested if fold_count else 'none'} are held out to test the saved model, which is fitted on the "
            f"other {untested_count:,}{suffix}"
        )
    final_fit_clause = f"the saved model is the same fit on all {untested_count + len(metadata.test_rows):,}{suffix}"
    if metadata.assessment == "cross_fit":
        extras_clause = f", {untested_count:,} extra positives are only learned from" if untested_count else ""
        quantifier = "all " if len(metadata.test_rows) == metadata.read_row_count else ""
        return (
            f"{prefix}{quantifier}{tested} are scored once, in {fold_count} folds, each by a whole fit on the other "
            f"folds{extras_clause}, and {final_fit_clause}"
        )
    periods = f"{fold_count} later periods, each" if fold_count > 1 else "one later period,"
    return (
        f"{prefix}{tested} are scored in {periods} by a whole fit on the rows before it, {untested_count:,} are only "
        f"learned from, and {final_fit_clause}"
    )
