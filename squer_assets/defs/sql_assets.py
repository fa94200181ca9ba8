"""Each SQL model as an asset, and its schema tests as asset checks."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import dagster as dg
import duckdb

from squer_assets.hashing import digest
from squer_assets.lake.catalog import broken_models, connect, view_columns
from squer_assets.lake.schema_tests import Schemas, SchemaTest
from squer_assets.lake.sql_models import LAKE_VIEWS, SqlModels


def _scope(committed: dict[str, str], columns: Collection[str]) -> dict[str, list[str]]:
    """After some cells, only their suites' rows are tested; or their own, where rows are cases."""
    scope = {"suite": sorted(set(committed.values()))} if "suite" in columns else {}
    if "run_id" in columns and "case_id" in columns:
        scope["run_id"] = list(committed)
    return scope if committed else {}


def _failing(
    lake: duckdb.DuckDBPyConnection, test: SchemaTest, model: str, scope: dict[str, list[str]]
) -> int | str:
    try:
        return test.count(lake, model, scope)
    except duckdb.Error as error:
        return str(error)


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
        with connect(root) as lake, ThreadPoolExecutor(1) as pool:
            broken = broken_models(lake)
            session.problems = [*broken.values(), *schemas.problems]
            for problem in session.problems:
                context.log.error(problem)
            columns = view_columns(lake)
            working = [name for name in models.order if name not in broken]
            checks = {  # they run while Dagster stores its events
                (name, test.name): pool.submit(
                    _failing, lake.cursor(), test, name, _scope(session.committed, columns[name])
                )
                for name in working
                for test in schemas.tests.get(name, {}).values()
                if dg.AssetCheckKey(dg.AssetKey(name), test.name)
                in context.selected_asset_check_keys
            }
            for name in working:
                if dg.AssetKey(name) in context.selected_asset_keys:
                    shape = dg.TableSchema(
                        [dg.TableColumn(*item) for item in columns[name].items()]
                    )
                    yield dg.MaterializeResult(
                        asset_key=name, metadata={"dagster/column_schema": shape}
                    )
            for (name, check), failing in checks.items():
                yield dg.AssetCheckResult(
                    asset_key=name,
                    check_name=check,
                    passed=failing.result() == 0,
                    metadata={"failing rows": failing.result()},
                )
        selected = [name for name in broken if dg.AssetKey(name) in context.selected_asset_keys]
        if selected:
            raise dg.Failure("\n".join(broken[name] for name in selected), allow_retries=False)

    return [sql_models]
