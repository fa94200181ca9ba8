"""The lake: its files, its reuse look-ups and its DuckDB catalog. docs/lake.md has the format."""
