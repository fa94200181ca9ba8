"""One case's answers and scores, with all that they came from."""

from squer_assets.errors import InputError
from squer_assets.lake.catalog import connect
from squer_assets.lake.store import Row
from squer_assets.pipeline.runs import Runs
from squer_assets.project import Project

SCORE_FACTS = (
    *("metric", "value", "status", "reason", "metric_version"),
    *("judge_version", "judge_model"),
)
_LINEAGE = f"""
    select {", ".join(f"s.{name}" for name in SCORE_FACTS)},
        o.case_id, o.sample, c.input, c.context, c.reference, null as prompt,
        o.output, o.status as output_status,
        r.suite, r.dataset_version, r.dataset_hash, r.model, o.model_version, r.prompt_hash,
        r.temperature, r.seed, r.run_id, r.started_at, r.git_commit, r.manifest_path
    from runs as r
    join (from outputs where case_id = $case_id) as o using (suite, run_id)
    left join (from cases where case_id = $case_id) as c
        using (suite, dataset_version, dataset_hash)
    left join (from scores where case_id = $case_id) as s using (suite, run_id, sample)
    where coalesce(r.model = $model, true)
        and (r.run_id = $of or (r.suite = $of and (r.is_current or r.day is not null)))
    order by r.model, r.day, o.sample, s.metric
"""


def case_lineage(of: str, case_id: str, model: str | None) -> list[Row]:
    """`of` is a run's id, or a suite for its current runs."""
    project = Project()
    with connect() as lake:
        result = lake.execute(_LINEAGE, {"of": of, "case_id": case_id, "model": model})
        header = [column[0] for column in result.description]
        rows = [dict(zip(header, row, strict=True)) for row in result.fetchall()]
    if not rows:
        raise InputError(f"no run of {of!r} has an answer to the case {case_id!r}")
    runs, prompts = Runs(project, project.suite(rows[0]["suite"])), {}
    for run_id in {row["run_id"] for row in rows}:
        turns = run.messages(case_id) if (run := runs.last(run_id=run_id)) else []
        prompts[run_id] = "\n".join(f"[{turn['role']}] {turn.get('content')}" for turn in turns)
    return [{**row, "prompt": prompts[row["run_id"]] or None} for row in rows]
