select
    runs.suite,
    runs.day,
    metric,
    slice,
    slice_value,
    slices.n,
    slices.coverage,
    slices.value,
    slices.ci_low,
    slices.ci_high,
    drift.reference_value,
    drift.verdict as drift,
    slices.metric_version,
    run_id
from {{ ref('runs') }} as runs
join {{ ref('slices') }} as slices using (run_id)
left join {{ ref('drift') }} as drift using (run_id, metric, slice, slice_value)
where runs.day is not null
order by runs.suite, metric, slice, slice_value, runs.day
