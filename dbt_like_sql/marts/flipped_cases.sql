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
)

select
    flips.suite, flips.dataset_version, model, kind, baseline_model, metric, flips.case_id,
    case when (value = 1) = (direction = 'higher') then 'fixed' else 'broke' end as flip,
    baseline_value, value, now.input, now.reference, run_id, baseline_run_id
from flips
join {{ ref('cases') }} as now using (suite, dataset_version, dataset_hash, case_id)
-- An edited case is another question, so its score did not flip.
join {{ ref('cases') }} as was
    on was.suite = flips.suite and was.dataset_version = flips.old_version
    and was.dataset_hash = flips.old_hash and was.case_id = flips.case_id
where (now.input, now.reference, now.context) is not distinct from (was.input, was.reference, was.context)
order by all
