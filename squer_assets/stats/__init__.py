"""Intervals, paired tests and corrections: arrays in, arrays out. docs/statistics.md has why."""
