select
    run_id,
    metric,
    metric_version,
    direction,
    value,
    ci_low,
    ci_high,
    n,
    coverage
from {{ ref('slices') }}
where slice = 'all'
