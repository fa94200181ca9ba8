select
    runs.suite,
    runs.model,
    totals.metric,
    runs.started_at,
    runs.dataset_version,
    totals.value,
    totals.ci_low,
    totals.ci_high,
    totals.n,
    totals.coverage,
    runs.latency_p95_ms,
    runs.cost_per_1k_usd,
    runs.model_version,
    runs.prompt_hash,
    runs.dataset_hash,
    totals.metric_version,
    totals.direction,
    runs.is_latest,
    runs.is_current,
    run_id,
    runs.asked_at
from {{ ref('stg_runs') }} as runs
join {{ ref('stg_totals') }} as totals using (run_id)
order by suite, model, metric, started_at
