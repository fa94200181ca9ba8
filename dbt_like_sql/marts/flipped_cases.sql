with pairs as (
    select distinct suite, model, kind, baseline_model, metric, direction, run_id, baseline_run_id
    from {{ ref('comparisons') }}
    where is_current and slice = 'all' and kind <> 'file' and not contains(metric, '.')
),

by_case as (
    select suite, run_id, metric, case_id, dataset_version, dataset_hash, avg(value) as value
    from {{ ref('scores') }}
    where status = 'ok'
        and run_id in (select unnest([run_id, baseline_run_id]) from pairs)
    group by all
),

flips as (
    select pairs.*, new.case_id, old.value as baseline_value, new.value,
        new.dataset_version, new.dataset_hash,
        old.dataset_version as old_version, old.dataset_hash as old_hash
    from pairs
    join by_case as new using (suite, run_id, metric)
    join by_case as old
        on old.suite = pairs.suite and old.run_id = pairs.baseline_run_id
        and old.metric = pairs.metric and old.case_id = new.case_id
    where new.value in (0, 1) and old.value = 1 - new.value
),

-- An edited case is another question, so its score did not flip.
contents as (
    select suite, dataset_version, dataset_hash, case_id, hash(input, reference, context) as content
    from {{ ref('cases') }}
),

unedited as (
    select flips.*
    from flips
    join contents as now using (suite, dataset_version, dataset_hash, case_id)
    join contents as was
        on was.suite = flips.suite and was.dataset_version = flips.old_version
        and was.dataset_hash = flips.old_hash and was.case_id = flips.case_id
        and was.content = now.content
)

select
    suite, dataset_version, model, kind, baseline_model, metric, case_id,
    case when (value = 1) = (direction = 'higher') then 'fixed' else 'broke' end as flip,
    baseline_value, value, cases.input, cases.reference, run_id, baseline_run_id
from unedited
join {{ ref('cases') }} as cases using (suite, dataset_version, dataset_hash, case_id)
order by suite, model, kind, metric, case_id
