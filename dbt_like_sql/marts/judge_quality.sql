select
    suite,
    metric,
    judge_version,
    judge_model,
    n_labels,
    spearman,
    ci_low,
    ci_high,
    kappa,
    coalesce(spearman >= 0.6, false) as is_trusted,
    labelled_at < now() - interval 92 days as are_labels_old,
    labelled_at,
    dataset_version,
    metric_version
from {{ ref('judge_agreement') }}
qualify row_number() over (partition by suite, metric, metric_version order by measured_at desc) = 1
order by suite, metric, measured_at
