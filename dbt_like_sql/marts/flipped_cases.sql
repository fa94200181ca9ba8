with pairs as (
    select distinct suite, model, kind, baseline_model, metric, direction, run_id, baseline_run_id,
        n_edited, case_columns
    from {{ ref('comparisons') }}
    join (select * exclude (run_id), run_id as baseline_run_id from {{ ref('stg_case_metrics') }})
        using (suite, baseline_run_id, metric)
    where is_current and slice = 'all' and kind <> 'file'
),

sides as (
    select *, unnest([run_id, baseline_run_id]) as scored_run, unnest([true, false]) as is_new
    from pairs
),

flips as (
    select
        sides.suite, sides.model, kind, baseline_model, sides.metric, direction,
        sides.run_id, baseline_run_id, n_edited, case_columns, case_id,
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

asked as (
    select
        * replace (
            unnest([dataset_version, old_version]) as dataset_version,
            unnest([dataset_hash, old_hash]) as dataset_hash
        ),
        unnest([true, false]) as is_new
    from flips
    where (value, baseline_value) in ((0, 1), (1, 0))
),

-- The values in `fields` that were read. A name may be spelt otherwise, or lead into a column.
-- A subquery here would keep a filter on `suite` from reaching the files.
contents as (
    select *, case when n_edited > 0 then list_transform(case_columns, lambda name: list_filter(
        list_transform(json_keys(fields), lambda key, place: case when starts_with(
            regexp_replace(lower(nfc_normalize(name)), '[\s_-]', '', 'g') || '.',
            regexp_replace(lower(nfc_normalize(key)), '[\s_-]', '', 'g') || '.'
        ) then json_extract(
            json_extract(fields, '$.*')[place],
            array_to_string([''] || split(name, '.')[len(split(key, '.')) + 1:], '/')
        ) end),
        lambda cell: cell <> 'null'
    )) end as cells
    from asked
    join {{ ref('cases') }} using (suite, dataset_version, dataset_hash, case_id)
)

select
    suite, dataset_version, model, kind, baseline_model, metric, case_id,
    case when (value = 1) = (direction = 'higher') then 'fixed' else 'broke' end as flip,
    baseline_value, value, input, reference, run_id, baseline_run_id
from contents
-- An edited case is another question, so its score did not flip.
qualify is_new and count(*) over (
    partition by suite, run_id, baseline_run_id, metric, case_id, hash(input, reference, context, cells)
) = 2
order by suite, model, kind, metric, case_id
