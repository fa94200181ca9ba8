with pairs as (
    select distinct suite, model, kind, baseline_model, metric, direction, run_id, baseline_run_id
    from {{ ref('comparisons') }}
    -- Where a metric is an area under a curve, a case's value is neither good nor bad.
    anti join {{ ref('pr_curves') }} using (suite, run_id, metric)
    where is_current and slice = 'all' and kind <> 'file' and not contains(metric, '.')
),

sides as (
    select *, unnest([run_id, baseline_run_id]) as scored_run, unnest([true, false]) as is_new
    from pairs
),

flips as (
    select
        sides.suite, sides.model, kind, baseline_model, sides.metric, direction,
        sides.run_id, baseline_run_id, case_id,
        avg(scores.value) filter (is_new) as value,
        avg(scores.value) filter (not is_new) as baseline_value,
        any_value(dataset_version) filter (is_new) as dataset_version,
        any_value(dataset_hash) filter (is_new) as dataset_hash,
        any_value(dataset_version) filter (not is_new) as old_version,
        any_value(dataset_hash) filter (not is_new) as old_hash
    from sides
    join {{ ref('scores') }} as scores
        on scores.suite = sides.suite and scores.run_id = sides.scored_run
        and scores.metric = sides.metric
    where scores.status = 'ok'
    group by all
),

-- An edited case is another question, so its score did not flip. 0.1 stored no `edited_cases`.
contents as (
    select suite, dataset_version, dataset_hash, case_id, hash(input, reference, context) as content
    from {{ ref('cases') }}
),

unedited as (
    select flips.*
    from flips
    anti join {{ ref('edited_cases') }} using (suite, run_id, baseline_run_id, case_id)
    join contents as now using (suite, dataset_version, dataset_hash, case_id)
    join contents as was
        on was.suite = flips.suite and was.dataset_version = flips.old_version
        and was.dataset_hash = flips.old_hash and was.case_id = flips.case_id
        and was.content = now.content
    where (value, baseline_value) in ((0, 1), (1, 0))
)

select
    suite, dataset_version, model, kind, baseline_model, metric, case_id,
    case when (value = 1) = (direction = 'higher') then 'fixed' else 'broke' end as flip,
    baseline_value, value, cases.input, cases.reference, run_id, baseline_run_id
from unedited
join {{ ref('cases') }} as cases using (suite, dataset_version, dataset_hash, case_id)
order by suite, model, kind, metric, case_id
