"""Intervals: arrays in, arrays out."""
