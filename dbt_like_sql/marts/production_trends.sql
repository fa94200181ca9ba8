-- The test of coverage counts towards the whole set's verdict, where the clearest change wins.
with tests as (
    select suite, run_id, metric, slice_value,
        case slice when '(coverage)' then 'all' else slice end as slice,
        max(reference_value) filter (slice <> '(coverage)') as reference_value,
        max(reference_value) filter (slice = '(coverage)') as reference_coverage,
        first(verdict order by verdict = 'steady', p_adjusted) as verdict
    from {{ ref('drift') }}
    group by all
)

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
    tests.reference_value,
    tests.reference_coverage,
    tests.verdict as drift,
    slices.metric_version,
    run_id
from {{ ref('runs') }} as runs
join {{ ref('slices') }} as slices using (suite, run_id)
left join tests using (suite, run_id, metric, slice, slice_value)
where runs.day is not null
order by runs.suite, metric, slice, slice_value, runs.day
