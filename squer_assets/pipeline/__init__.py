"""The steps, as plain functions. Each reads its inputs from the lake and is idempotent."""
