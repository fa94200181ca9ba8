with entries as (
    select suite, run_id, manifest ->> '$.case_columns[*]' as case_columns,
        unnest(json_keys(manifest, '$.metrics')) as metric,
        unnest(manifest -> '$.metrics.*') as entry
    from {{ ref('run_manifests') }}
)

select suite, run_id, metric, case_columns
from entries
-- The manifests of 0.1 lack `ranks_cases`.
where coalesce((entry ->> 'ranks_cases')::boolean, (entry ->> 'metric') not in ('pr_auc', 'roc_auc'))
