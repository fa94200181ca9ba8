"""Each SQL model as an asset, and its schema tests as asset checks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg
import duckdb

from squer_assets.hashing import digest
from squer_assets.lake.catalog import broken_models, connect
from squer_assets.lake.schema_tests import Schemas
from squer_assets.lake.sql_models import LAKE_VIEWS, SqlModels


def sql_assets(root: Path) -> list[dg.AssetsDefinition]:
    models = SqlModels(root)
    schemas = Schemas(models)
    if not models.order:
        return []

    def spec(name: str) -> dg.AssetSpec:
        refs = [ref for ref in models.refs(name) if ref in (*LAKE_VIEWS, *models.order)]
        described = schemas.described.get(name)
        return dg.AssetSpec(
            name,
            # The lake's views show a run once its manifest is committed.
            deps={
                ref if ref in (*models.order, "comparisons") else "run_manifests" for ref in refs
            },
            description=described.description if described else None,
            group_name="evaluation",
            kinds={"duckdb"},
            code_version=digest(models.sources[name]),
            skippable=True,
        )

    @dg.multi_asset(
        specs=[spec(name) for name in models.order],
        check_specs=[
            dg.AssetCheckSpec(test, asset=name)
            for name in models.order
            for test in schemas.tests.get(name, ())
        ],
        can_subset=True,
        required_resource_keys={"session"},
    )
    def sql_models(context: dg.AssetExecutionContext) -> Iterator[Any]:
        session = context.resources.session
        with connect(root) as lake:
            broken = broken_models(lake)
            session.problems = [*broken.values(), *schemas.problems]
            for problem in session.problems:
                context.log.error(problem)
            for name in (name for name in models.order if name not in broken):
                view = lake.view(name)
                if dg.AssetKey(name) in context.selected_asset_keys:
                    columns = map(dg.TableColumn, view.columns, map(str, view.types))
                    facts = {"dagster/column_schema": dg.TableSchema(list(columns))}
                    yield dg.MaterializeResult(asset_key=name, metadata=facts)
                # After a cell, only its suite's rows are tested, or its run's where they are many.
                scope = (
                    {"suite": session.suite} if session.suite and "suite" in view.columns else {}
                )
                if session.run_id and {"run_id", "case_id"} <= set(view.columns):
                    scope["run_id"] = session.run_id
                for test in schemas.tests.get(name, {}).values():
                    key = dg.AssetCheckKey(dg.AssetKey(name), test.name)
                    if key not in context.selected_asset_check_keys:
                        continue
                    try:
                        failing: int | str = test.count(lake, name, scope)
                    except duckdb.Error as error:
                        failing = str(error)
                    yield dg.AssetCheckResult(
                        asset_key=name,
                        check_name=test.name,
                        passed=failing == 0,
                        metadata={"failing rows": failing},
                    )
        selected = [name for name in broken if dg.AssetKey(name) in context.selected_asset_keys]
        if selected:
            raise dg.Failure("\n".join(broken[name] for name in selected), allow_retries=False)

    return [sql_models]
