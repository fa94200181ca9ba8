select
    run_id,
    suite,
    dataset_version,
    dataset_hash,
    model,
    model_version,
    prompt_hash,
    git_commit,
    started_at,
    is_latest,
    is_current,
    cost_usd,
    cost_per_1k_usd,
    latency_p95_ms,
    asked_at
from {{ ref('runs') }}
where not is_trial and day is null
