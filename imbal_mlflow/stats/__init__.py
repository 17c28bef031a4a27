"""Intervals, comparisons and tables, as pure functions of labelled scores and a prevalence."""
