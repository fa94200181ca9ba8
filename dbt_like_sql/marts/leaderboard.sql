select
    suite,
    dataset_version,
    metric,
    -- Only scores of the same cases under the same metric version can be ranked together.
    case when value is not null then rank() over (
        partition by suite, dataset_version, dataset_hash, metric, metric_version
        order by case when direction = 'lower' then value else -value end nulls last
    ) end as rank,
    model,
    value,
    ci_low,
    ci_high,
    n,
    coverage,
    latency_p95_ms,
    cost_per_1k_usd,
    run_id
from {{ ref('metric_history') }}
where is_current
order by suite, dataset_version, metric, rank, model
