"""Report checks so that the UI shows the newest finding."""

from collections.abc import Iterator

import dagster as dg


def reported(
    context: dg.AssetExecutionContext, results: list[dg.AssetCheckResult]
) -> Iterator[dg.AssetCheckResult]:
    """The UI shows a check from the run that started last, but the one that ends last knows most.

    So a run that another has overtaken stores its results again, outside any run.
    """
    yield from results
    own = {result.check_name: result for result in results}
    keys = [key for key in context.selected_asset_check_keys if key.name in own]
    shown = context.instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    for key, record in shown.items():
        if record.run_id != context.run.run_id:
            step = context.get_step_execution_context()
            context.instance.report_runless_asset_event(
                own[key.name].to_asset_check_evaluation(step)
            )
