with newest as (
    select run_id, suite, dataset_version, dataset_hash
    from {{ ref('runs') }}
    where is_latest and day is null
    qualify (dataset_version, dataset_hash) = first((dataset_version, dataset_hash)) over (
        partition by suite order by try_cast(split(dataset_version, '.') as bigint[]) desc, asked_at desc
    )
),

scored as (
    select scores.suite, newest.dataset_version, newest.dataset_hash, metric, scores.case_id,
        count(distinct run_id) as n_models,
        max(scores.value) as best
    from newest
    join {{ ref('slices') }} as totals using (suite, run_id)
    join {{ ref('scores') }} as scores using (suite, run_id, metric)
    -- Where a metric is an area under a curve, a case's value is neither good nor bad.
    anti join {{ ref('pr_curves') }} using (suite, run_id, metric)
    where totals.slice = 'all' and totals.direction = 'higher' and scores.status = 'ok'
        and not contains(metric, '.')
    group by all
),

failed as (
    from scored
    qualify best = 0 and n_models = max(n_models) over (partition by suite, metric)
)

select suite, dataset_version, metric, case_id, failed.n_models, cases.input, cases.reference
from failed
join {{ ref('cases') }} as cases using (suite, dataset_version, dataset_hash, case_id)
order by suite, metric, case_id
