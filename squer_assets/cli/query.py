"""Commands that read the lake."""

from itertools import chain, islice
from typing import Annotated

import typer

from squer_assets.cli.output import Format, FormatOption, print_rows, say
from squer_assets.errors import InputError

TABLE_ROWS = 1_000


def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL. `show tables` lists the views.")],
    form: FormatOption = Format.table,
) -> None:
    """Query the lake."""
    import duckdb

    from squer_assets.lake.catalog import broken_models, connect

    with connect() as lake:
        problems = broken_models(lake)
        try:
            result = lake.execute(query)
            header: list[str] = []
            for name, *_ in result.description:
                header.append(f"{name}_{len(header)}" if name in header else name)
            rows = chain.from_iterable(iter(lambda: result.fetchmany(10_000), []))
            print_rows(header, islice(rows, TABLE_ROWS if form is Format.table else None), form)
            if next(rows, None):
                say(
                    f"These are the first {TABLE_ROWS:,} rows. --format csv prints all.", aside=True
                )
        except duckdb.Error as error:
            causes = [problem for name, problem in problems.items() if name in str(error)]
            raise InputError("\n".join(causes) or str(error)) from None


_LINEAGE = """
    select
        s.metric, s.value, s.status, s.reason, s.metric_version, s.judge_version, s.judge_model,
        o.case_id, o.sample, c.input, c.context, c.reference, o.output, o.status as output_status,
        r.suite, r.dataset_version, r.dataset_hash, r.model, o.model_version, r.prompt_hash,
        r.temperature, r.seed, r.run_id, r.started_at, r.git_commit, r.manifest_path
    from runs as r
    join outputs as o using (run_id)
    left join scores as s using (run_id, case_id, sample)
    left join cases as c on (c.suite, c.dataset_version, c.dataset_hash, c.case_id)
        = (r.suite, r.dataset_version, r.dataset_hash, o.case_id)
    where o.case_id = $case_id and coalesce(r.model = $model, true)
        and (r.run_id = $of or (r.suite = $of and (r.is_current or r.day is not null)))
    order by r.model, o.sample, s.metric
"""


_PROMPT_AT = 12  # after the reference


def _prompt(suite: str, run_id: str, case_id: str) -> str | None:
    from squer_assets.pipeline.runs import Runs
    from squer_assets.project import Project

    project = Project()
    run = Runs(project, project.suite(suite)).last(run_id=run_id)
    turns = run.messages(case_id) if run else []
    return "\n".join(f"[{turn['role']}] {turn.get('content')}" for turn in turns) or None


def explain(
    of: Annotated[str, typer.Argument(metavar="SUITE|RUN_ID")],
    case_id: str,
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    form: FormatOption = Format.table,
) -> None:
    """Show one case's answers and scores, and where they came from."""
    from squer_assets.lake.catalog import connect

    with connect() as lake:
        result = lake.execute(_LINEAGE, {"of": of, "case_id": case_id, "model": model})
        header, rows = [column[0] for column in result.description], result.fetchall()
    if not rows:
        raise InputError(f"no run of {of!r} has an answer to the case {case_id!r}")
    header.insert(_PROMPT_AT, "prompt")
    prompts = {
        run_id: _prompt(suite, run_id, case_id) for suite, run_id in {(r[14], r[22]) for r in rows}
    }
    rows = [(*row[:_PROMPT_AT], prompts[row[22]], *row[_PROMPT_AT:]) for row in rows]
    if form is not Format.table:
        return print_rows(header, rows, form)
    answers: dict[tuple[object, ...], list[tuple[object, ...]]] = {}
    for row in rows:
        answers.setdefault(row[7:], []).append(row[:7])
    for facts, scores in answers.items():
        pairs = zip(header[7:], facts, strict=True)
        say(
            "\n".join(
                f"{name:<16}" + str(value).replace("\n", "\n" + " " * 16)
                for name, value in pairs
                if value is not None
            )
            + "\n"
        )
        print_rows(header[:5], [score[:5] for score in scores], form)
        say("")
