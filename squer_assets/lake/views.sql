-- The lake's views. {table} stands for all the Parquet files of a table.
-- Each view names the commits first: files are listed in that order, and a commit is written after
-- its parts, so every commit that a query sees has its rows.

create view runs as
with newest as (
    select * exclude (part) replace (max(asked_at) over (partition by run_id) as asked_at),
        try_cast(case when dataset_version like '%-%' then dataset_version end as date) as day
    from {commits}
    qualify row_number() over (partition by run_id order by revision desc, committed_at desc) = 1
)
select
    *,
    not is_trial and row_number() over (
        partition by suite, dataset_version, model, is_trial order by asked_at desc, committed_at desc
    ) = 1 as is_latest,
    not is_trial and row_number() over (
        partition by suite, model, is_trial order by day desc, asked_at desc, committed_at desc
    ) = 1 as is_current
from newest;

create view cases as
with shown as materialized (
    select arg_max(cases_part, created_at) as part
    from {snapshots}
    -- A day of logged traffic has one set of rows, the newest.
    group by suite, dataset_version, case when dataset_version not like '%-%' then dataset_hash end
)
select c.* exclude (part, json_columns) replace (c.fields::json as fields)
from (select count(*) from shown) as listed_first, {cases} as c
semi join shown using (part);

create view outputs as
with shown as materialized (select outputs_part as part from runs)
select o.* exclude (part, is_rejected, started_at, is_fresh) replace (o.data::json as data)
from (select count(*) from shown) as listed_first, {outputs} as o
semi join shown using (part);

create view scores as
with shown as materialized (select unnest(scores_parts) as part from runs)
select s.* exclude (part)
from (select count(*) from shown) as listed_first, {scores} as s
semi join shown using (part);

create view scores_history as
select s.* exclude (part), shown.* exclude (part)
from (
    select part, min(revision) as revision, min(committed_at) as committed_at,
        max(revision) < max(newest) as is_superseded
    from (
        select unnest(scores_parts) as part, revision, committed_at,
            max(revision) over (partition by run_id) as newest
        from {commits}
    )
    group by part
) as shown
join {scores} as s using (part);

create view slices as
with shown as materialized (select slices_part as part from runs)
select s.* exclude (part)
from (select count(*) from shown) as listed_first, {slices} as s
semi join shown using (part);

create view details as
with shown as materialized (select unnest(scores_parts) as part from runs)
select d.* exclude (part) replace (d.row::json as row)
from (select count(*) from shown) as listed_first, {details} as d
semi join shown using (part);

create view pr_curves as
select run_id, suite, model, metric,
    unnest(json_transform(row, '{{"threshold": "double", "precision": "double", "recall": "double"}}'))
from details
where kind = 'pr_curve';

create view thresholds as
select run_id, suite, model, metric, unnest(json_transform(row,
    '{{"rule": "varchar", "threshold": "double", "precision": "double", "recall": "double"}}'))
from details
where kind = 'threshold';

create view reliability_bins as
select run_id, suite, model, metric, unnest(json_transform(row,
    '{{"bin_low": "double", "bin_high": "double", "n": "bigint", "confidence": "double", "accuracy": "double"}}'))
from details
where kind = 'reliability';

create view class_scores as
select run_id, suite, model, metric, unnest(json_transform(row,
    '{{"class": "varchar", "precision": "double", "recall": "double", "f1": "double", "support": "bigint"}}'))
from details
where kind = 'classes';

create view comparisons as
with ordered as (
    -- A run that lacks over a tenth is passed over, as the verdict passes it over.
    select *, coalesce(
        max(asked_at) filter (10 * (n_errors + n_judge_errors) <= n_answers + n_errors) over earlier,
        max(asked_at) over earlier
    ) as previous_asked_at
    from runs
    window earlier as (
        partition by suite, model, is_trial order by asked_at, committed_at
        rows between unbounded preceding and 1 preceding
    )
),
stored as (
    select c.*, r.is_latest, r.is_current,
        c.slices_part = r.slices_part
            and (c.kind = 'file' or c.baseline_slices_part = b.slices_part) as is_unrevised,
        case c.kind
            when 'baseline' then not b.is_latest
            when 'previous' then b.asked_at < r.previous_asked_at
        end is true as is_replaced
    from ordered as r
    join {comparisons} as c using (suite, run_id)
    left join runs as b on b.suite = c.suite and b.run_id = c.baseline_run_id
)
select * exclude (part, slices_part, baseline_slices_part, is_unrevised, is_replaced) replace (
    is_latest and is_unrevised and not is_replaced as is_latest,
    is_current and is_unrevised and not is_replaced as is_current
)
from stored
-- Metrics that are changed back find their earlier comparison, so it outranks a later one.
qualify rank() over (
    partition by suite, kind, run_id, baseline_run_id order by is_unrevised desc, compared_at desc
) = 1;

create view edited_cases as
select distinct suite, run_id, baseline_run_id, case_id from {edited_cases};

create view steps as
with turns as (
    select run_id, suite, model, case_id, sample, data,
        unnest(listed) as message, generate_subscripts(listed, 1) as turn
    from (select *, coalesce(data -> '$.messages', json_array(data))::json[] as listed from outputs where data is not null and json_type(coalesce(data -> '$.messages', '[]')) = 'ARRAY')
),
items as (
    select *, unnest(listed) as item, generate_subscripts(listed, 1) as place
    from (
        select *, case
            when is_listed then message -> '$.tool_calls[*]'
            else [message] || (message -> '$.content[*]') || (message -> '$.parts[*]')
        end as listed
        from (select *, json_array_length(message, '$.tool_calls') > 0 as is_listed from turns)
    )
),
calls as (
    select *, coalesce(wrapped, item) as call, coalesce(item ->> '$.call_id', item ->> '$.id', wrapped ->> '$.toolUseId') as call_id
    from (
        select *, list_filter(
            json_extract(item, ['$.function', '$.function_call', '$.functionCall', '$.toolUse']),
            lambda held: json_type(held) = 'OBJECT'
        )[1] as wrapped
        from items
    )
    where is_listed or wrapped is not null or (item ->> '$.type') in ('function_call', 'custom_tool_call', 'mcp_call', 'tool_use', 'tool_call')
)
select
    run_id, suite, model, case_id, sample,
    row_number() over (partition by run_id, case_id, sample order by turn, place) as step,
    turn,
    call ->> '$.name' as tool,
    coalesce(call ->> '$.arguments', call ->> '$.kwargs', call ->> '$.args', call ->> '$.input', call ->> '$.parameters') as arguments,
    list_transform(
        list_filter(
            flatten(list_transform(
                json_extract(data, '$.messages[*]')[turn + 1:],
                lambda later: [later] || (later -> '$.content[*]')
            )),
            lambda later: coalesce(later ->> '$.tool_call_id', later ->> '$.call_id', later ->> '$.tool_use_id', later ->> '$.toolResult.toolUseId') = call_id
        ),
        lambda later: coalesce(later ->> '$.content', later ->> '$.output', later ->> '$.toolResult.content')
    )[1] as result
from calls;

create view drift as
select d.* exclude (part, slices_part) replace (d.day::date as day)
from runs as r
join {drift} as d using (slices_part)
qualify d.part = max(d.part) over (partition by d.suite, d.run_id) and d.metric is not null;

create view online_results as
select * exclude (part)
from {online}
qualify row_number() over (partition by suite, model, metric, period order by imported_at desc) = 1;

create view tombstones as
select suite, dataset_version, case_id, min(purged_at) as purged_at from {tombstones} group by all;

create view labels as
select suite, item, case_id, model, metric, value, labelled_at
from {labels}
where value is not null
qualify row_number() over (partition by suite, item, metric order by stored_at desc) = 1;

create view judge_agreement as
select suite, dataset_version, metric, metric_version, judge_version, judge_model,
    n_labels, spearman, ci_low, ci_high, kappa, labelled_at, measured_at
from {agreement}
where run_id is null
qualify row_number() over (
    partition by suite, dataset_version, metric, metric_version, labelled_at order by measured_at desc
) = 1;

create view corrected_scores as
select run_id, suite, model, metric, metric_version, n_labels,
    judged_value, corrected_value, ci_low, ci_high, labelled_at
from {agreement}
where run_id is not null
qualify row_number() over (partition by run_id, metric, metric_version order by measured_at desc) = 1;
