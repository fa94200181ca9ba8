with answering as (
    select
        (started_at at time zone 'UTC')::date as day,
        suite, model, 'answers' as role, n_answers as n, cost_usd, spent_usd
    from {{ ref('runs') }}
    where provider <> 'recorded' or cost_usd is not null
),

judged as (
    select run_id, suite, metric, metric_version, revision, committed_at,
        max(judge_model) as model,
        count(*) as n,
        case when count(judge_cost_usd) = count(*) then sum(judge_cost_usd) end as cost_usd,
        case when count(judge_spent_usd) = count(*) then sum(judge_spent_usd) end as spent_usd
    from {{ ref('scores_history') }}
    where judge_model is not null and not contains(metric, '.')
    group by all
),

-- A revision that retries a judge's errors counts again what the earlier ones paid.
judging as (
    select
        (committed_at at time zone 'UTC')::date as day,
        suite, model, 'judges' as role,
        n - lag(n, 1, 0) over earlier,
        cost_usd - lag(cost_usd, 1, 0) over earlier,
        spent_usd - lag(spent_usd, 1, 0) over earlier
    from judged
    window earlier as (partition by suite, run_id, metric, metric_version order by revision)
)

select
    day, suite, model, role,
    sum(n)::bigint as n,
    case when count(cost_usd) = count(*) then sum(cost_usd) end as cost_usd,
    case when count(spent_usd) = count(*) then sum(spent_usd) end as spent_usd
from (from answering union all from judging)
group by all
order by all
