select
    comparisons.suite,
    runs.dataset_version,
    comparisons.model,
    comparisons.kind,
    comparisons.baseline_model,
    comparisons.metric,
    comparisons.slice,
    comparisons.slice_value,
    comparisons.is_discovered,
    comparisons.n,
    comparisons.baseline_value,
    comparisons.value,
    comparisons.delta,
    comparisons.ci_low,
    comparisons.ci_high,
    comparisons.p_adjusted,
    runs.started_at,
    comparisons.is_current,
    run_id,
    comparisons.baseline_run_id
from {{ ref('runs') }} as runs
join {{ ref('comparisons') }} as comparisons using (run_id)
where comparisons.verdict = 'worse' and not comparisons.is_echo
order by runs.started_at desc, comparisons.p_adjusted
