"""Find the rows whose labels depend on each other. A split keeps them together, or the study stops and asks."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ..findings import Finding, format_option
from ..hashing import Hashes
from .agreement import (
    Agreement,
    Codes,
    ColumnKind,
    ComparedColumn,
    Labels,
    get_max_cluster_size,
    measure_cluster_agreement,
    measure_column_agreement,
)
from .duplicates import link_groups
from .entities import MIN_ENTITIES, has_entity_cardinality, is_declared_identifier, is_time_axis
from .linkage import Link, find_key_link, find_near_link, iter_keys, measure_time_link

MAX_ANCHORS = 5000  # positives on which links are searched; each link is then measured on all rows
SCREENING_ROWS = 100_000
MIN_EXCESS = 0.25
MIN_FEW_VALUES_EXCESS = 0.5  # for a column of few, frequent values, which is usually an ordinary category
MIN_DROPPED_ID_EXCESS = 0.1  # lower, since linking by a dropped id stops no study and costs no feature
MIN_COPY_RATE = 0.8  # the agreement at which rows are taken for one case entered repeatedly
MIN_COVERAGE = 0.05
MIN_TIME_LINK_EXCESS, MIN_TIME_STOP_EXCESS = 0.05, 0.35
MAX_UNIT_SHARE = 0.3  # of the rows; a larger unit leaves no balanced split


@dataclass(eq=False, kw_only=True)
class DependenceSearch:
    """Merges `units` by each link whose labels agree, so that each later link is measured on what remains."""

    labels: Labels
    units: Hashes | None
    features: Sequence[ComparedColumn]
    keep: Collection[str]
    group_columns: Sequence[str]
    links: list[Link] = field(default_factory=list)

    def __post_init__(self) -> None:
        # A kept column is declared to recur in new rows, so the agreement within its values is legitimate.
        self.baseline = float(self.labels.mean())
        for column in self.features:
            if column.name in self.keep and column.codes.max() >= MIN_ENTITIES:
                agreement = measure_column_agreement(column, self.labels, units=None, baseline=0)
                self.baseline = max(self.baseline, agreement.rate if agreement.coverage >= MIN_COVERAGE else 0)

    def are_copies(self, duplicate_ids: Hashes) -> bool:
        """Return whether the rows that share one of `duplicate_ids` nearly always share their label too."""
        clusters = duplicate_ids.astype(np.intp)
        agreement = measure_cluster_agreement(clusters, self.labels, units=None, baseline=self.baseline)
        return agreement.rate >= MIN_COPY_RATE and agreement.exceeds_baseline(MIN_EXCESS)

    def link_repeated_cases(self) -> None:
        """Link rows for a split by time. Entities may return there, so only those with a constant label are linked."""
        for link in self._iter_links(self.features, []):
            if link.agreement.rate >= MIN_COPY_RATE:
                self._merge_units(link)

    def check_random_split(self, dropped: Sequence[ComparedColumn]) -> list[Finding]:
        """Link rows for a random split, and return the findings. A `dropped` column still shows who is who."""
        candidates = [column for column in self.features if column.name not in self.keep]
        identifiers = [column for column in candidates if is_declared_identifier(column, self.units)]
        if not identifiers:
            measurements = [column for column in candidates if column.kind == ColumnKind.MEASUREMENT]
            for link in self._iter_links(measurements, dropped):
                if not self._merge_units(link):
                    return [_build_unsplittable_finding(link)]
        discrete_columns = [
            column for column in candidates if column.kind != ColumnKind.MEASUREMENT and column not in identifiers
        ]
        clustered_names = [link.column_names[0] for link in self._iter_column_links(discrete_columns)]
        clustered = [column for column in discrete_columns if column.name in clustered_names]
        if identifiers or clustered:
            return [self._build_identifier_finding(identifiers, clustered)]
        findings = [_build_link_finding(self.links)] if self.links else []
        for column in filter(is_time_axis, [*candidates, *dropped]):
            findings += self._check_time_axis(column, is_feature=column in candidates)
        return findings

    def _iter_links(
        self, single_columns: Sequence[ComparedColumn], dropped: Sequence[ComparedColumn]
    ) -> Iterator[Link]:
        """Yield each link with dependent labels. Each is measured on the `units` that the caller has merged so far."""
        for link in self._iter_column_links(dropped, min_id_excess=MIN_DROPPED_ID_EXCESS):
            # A dropped leak, such as the reason for a claim, has values that repeat among positives alone.
            if np.mean(_find_clustered_rows(link.clusters)[~self.labels]) > 0.5:
                yield link
        for key in iter_keys(self.features, self._sample_anchors()) if self.features else ():
            key_link = find_key_link(key, self.labels, units=self.units, baseline=self.baseline, min_excess=MIN_EXCESS)
            if key_link and self._is_material(key_link.agreement):
                yield key_link
        anchors = self._sample_anchors()
        if near_link := find_near_link(
            self.features, self.labels, anchors, units=self.units, baseline=self.baseline, min_excess=MIN_EXCESS
        ):
            yield near_link
        yield from self._iter_column_links(single_columns)

    def _iter_column_links(
        self, columns: Sequence[ComparedColumn], *, min_id_excess: float | None = None
    ) -> Iterator[Link]:
        for column in columns:
            if not self._may_agree(column) or (distinct_count := int(column.codes.max()) + 1) < MIN_ENTITIES:
                continue
            agreement = measure_column_agreement(column, self.labels, units=self.units, baseline=self.baseline)
            has_many_values = has_entity_cardinality(distinct_count, len(self.labels))
            min_excess = MIN_EXCESS if has_many_values else MIN_FEW_VALUES_EXCESS
            if column.has_id_name and min_id_excess:
                min_excess = min_id_excess
            if agreement.exceeds_baseline(min_excess) and self._is_material(agreement):
                clusters = np.where(np.isnan(column.values), distinct_count + np.arange(len(self.labels)), column.codes)
                yield Link(column_names=[column.name], clusters=clusters, agreement=agreement)

    def _may_agree(self, column: ComparedColumn) -> bool:
        """Screen `column` on the positives and a sample of the negatives, which tends to overstate its agreement."""
        positives = pd.DataFrame({"value": column.values[self.labels]})
        if self.units is not None:
            positives = positives.assign(unit=self.units[self.labels]).drop_duplicates()
        counts = positives["value"].value_counts(sort=False)
        counts, stride = counts[counts > 1], 1 + len(self.labels) // SCREENING_ROWS
        positions = counts.index.get_indexer(column.values[::stride][~self.labels[::stride]])
        negative_counts = stride * np.bincount(positions[positions >= 0], minlength=len(counts))
        agreeing_count = (counts * (counts - 1) / (counts - 1 + negative_counts)).sum()
        return bool(agreeing_count > MIN_EXCESS * max(counts.sum(), MIN_COVERAGE * len(positives)) / 2)

    def _is_material(self, agreement: Agreement) -> bool:
        """After a first link, any other counts, since it may join the rows that the first one missed."""
        return bool(self.links) or agreement.coverage >= MIN_COVERAGE

    def _sample_anchors(self) -> Codes:
        """Return positives of distinct units, in random order."""
        index = np.random.default_rng(0).permutation(np.flatnonzero(self.labels))
        return (index if self.units is None else index[~pd.Index(self.units[index]).duplicated()])[:MAX_ANCHORS]

    def _merge_units(self, link: Link, *, max_cluster_size: float | None = None) -> bool:
        """Merge `units` by `link`, unless the result could not be split. Return whether they were merged."""
        units = link_groups(self.units, _convert_to_row_ids(link.clusters, max_cluster_size))
        if _compute_largest_share(units) > max(MAX_UNIT_SHARE, _compute_largest_share(self.units)):
            return False
        self.units = units
        self.links.append(link)
        return True

    def _check_time_axis(self, column: ComparedColumn, *, is_feature: bool) -> list[Finding]:
        link = measure_time_link(column, self.labels, units=self.units, baseline=self.baseline)
        if not link.agreement.exceeds_baseline(MIN_TIME_LINK_EXCESS):
            return []
        evidence = (
            f"Positives cluster in {column.name!r}: the next row after a positive is positive "
            f"{link.agreement.rate:.0%} of the time, against {link.agreement.baseline:.0%} for distant rows."
        )
        remedy = f"If new rows will come later, add {format_option('time', [column.name])} to test on later rows."
        if is_feature:
            remedy += f" If they will fall in the same period, add {format_option('keep', [column.name])}."
        should_stop = is_feature and link.agreement.excess >= MIN_TIME_STOP_EXCESS
        if not should_stop and self._merge_units(link, max_cluster_size=len(self.labels)):
            evidence += " Blocks of consecutive times stay on one side of every split."
        else:
            evidence += " A random split puts each cluster on both sides, which flatters the result."
        return [Finding("labels_cluster_in_time", "stop" if should_stop else "warning", evidence, remedy)]

    def _build_identifier_finding(
        self, identifiers: Sequence[ComparedColumn], clustered: Sequence[ComparedColumn]
    ) -> Finding:
        columns = [
            column
            for part in (identifiers, clustered)
            for column in sorted(part, key=lambda column: column.codes.max(), reverse=True)
        ]
        names = [column.name for column in columns]
        # Several --group columns link their rows, so a further one is advised only if a split remains possible.
        group_names, units = [*self.group_columns], self.units
        for column in identifiers if len(identifiers) > 1 else ():
            merged = link_groups(units, _convert_to_row_ids(column.codes, len(self.labels)))
            if _compute_largest_share(merged) <= MAX_UNIT_SHARE:
                group_names, units = [*group_names, column.name], merged
        if len(group_names) == len(self.group_columns):
            group_names.append(names[0])
        evidence = (
            f"These look like identifiers that repeat: {', '.join(map(repr, names))}. A random split puts the rows of "
            "one value on both sides, which flatters the result unless new rows will bring the same values."
        )
        numeric_names = [column.name for column in clustered if column.kind == ColumnKind.INTEGER]
        categorical_hint = f" with {format_option('categorical', numeric_names)}" if numeric_names else ""
        remedy = (
            f"If new rows will bring new ones, as with new patients, add {format_option('group', group_names)} to test "
            f"on unseen ones. If they will bring the same ones, as with merchants, add {format_option('keep', names)}"
            f"{categorical_hint} to learn each one's record. To ignore them, add {format_option('drop', names)}."
        )
        if date_names := [column.name for column in clustered if column.kind == ColumnKind.DATE]:
            remedy += f" If {date_names[0]!r} is the time of the row, add {format_option('time', date_names[:1])}."
        return Finding("repeating_identifier", "stop", evidence, remedy)


def list_linked_columns(links: Sequence[Link]) -> list[str]:
    return list(dict.fromkeys(name for link in links for name in link.column_names))


def _find_clustered_rows(clusters: Codes, max_cluster_size: float | None = None) -> Labels:
    sizes = np.bincount(clusters)[clusters]
    return (sizes > 1) & (sizes <= (max_cluster_size or get_max_cluster_size(len(clusters))))


def _convert_to_row_ids(clusters: Codes, max_cluster_size: float | None) -> Hashes:
    """Return for each row the index of one row of its cluster, or its own index if the cluster is too large."""
    row_index, any_row_by_cluster = np.arange(len(clusters)), np.empty(clusters.max() + 1, np.intp)
    any_row_by_cluster[clusters] = row_index
    is_clustered = _find_clustered_rows(clusters, max_cluster_size)
    return np.where(is_clustered, any_row_by_cluster[clusters], row_index).astype(np.uint64)


def _compute_largest_share(units: Hashes | None) -> float:
    return 0.0 if units is None else np.bincount(pd.factorize(units)[0]).max() / len(units)


def _build_link_finding(links: Sequence[Link]) -> Finding:
    names, agreement = list_linked_columns(links), links[0].agreement
    evidence = (
        f"Rows that match in {', '.join(map(repr, names))} look like one case or entity: a positive's matches are "
        f"positive {agreement.rate:.0%} of the time, against {agreement.baseline:.0%} for similar rows. They stay on "
        "one side of every split."
    )
    remedy = (
        "If they are copies, remove them. If a column identifies the entity, name it with --group, or with --keep if "
        "new rows will bring the same entities."
    )
    return Finding("linked_rows", "warning", evidence, remedy)


def _build_unsplittable_finding(link: Link) -> Finding:
    finding = _build_link_finding([link])
    evidence = (
        f"Rows that match in {', '.join(map(repr, link.column_names))} share their labels, but linking them puts over "
        f"{MAX_UNIT_SHARE:.0%} of the rows in one group, so no split can keep them together."
    )
    return replace(finding, severity="stop", evidence=evidence)
