with answering as (
    select
        coalesce(day, (started_at at time zone 'UTC')::date) as day,
        suite, model, 'answers' as role, n_answers as n, cost_usd, spent_usd
    from {{ ref('runs') }}
    where provider <> 'recorded' or cost_usd is not null
),

-- A later revision repeats the judgements of the earlier ones, so each counts where it first shows.
judging as (
    select
        (min(committed_at) at time zone 'UTC')::date as day,
        suite, max(judge_model) as model, 'judges' as role, 1 as n,
        max(judge_cost_usd) as cost_usd, max(judge_spent_usd) as spent_usd
    from {{ ref('scores_history') }}
    where judge_model is not null and not contains(metric, '.')
    group by suite, run_id, metric, metric_version, case_id, sample
)

select
    day, suite, model, role,
    sum(n)::bigint as n,
    case when count(cost_usd) = count(*) then sum(cost_usd) end as cost_usd,
    case when count(spent_usd) = count(*) then sum(spent_usd) end as spent_usd
from (from answering union all from judging)
group by all
order by all
