"""Thin Dagster assets, checks, jobs and sensors over pipeline/."""
