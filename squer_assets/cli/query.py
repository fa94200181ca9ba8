"""Commands that read the lake."""

import re
from itertools import chain, groupby, islice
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
        words = set(re.findall(r"[\w-]+", query.casefold()))
        causes = [
            problem
            for name, problem in broken_models(lake).items()
            if name.removesuffix(".sql").casefold() in words
        ]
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
            is_unknown = causes and isinstance(error, duckdb.CatalogException)
            raise InputError("\n".join(causes) if is_unknown else str(error)) from None
    for cause in causes:  # the query has read something else of that name
        say(f"warning: {cause}", aside=True)


def explain(
    of: Annotated[str, typer.Argument(metavar="SUITE|RUN_ID")],
    case_id: str,
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    form: FormatOption = Format.table,
) -> None:
    """Show one case's answers and scores, and where they came from."""
    from squer_assets.pipeline.lineage import SCORE_FACTS, case_lineage

    rows = case_lineage(of, case_id, model)
    if form is not Format.table:
        return print_rows(list(rows[0]), [list(row.values()) for row in rows], form)
    for _, group in groupby(rows, lambda row: (row["run_id"], row["sample"])):
        scores = list(group)
        for name, value in scores[0].items():
            if name not in SCORE_FACTS and value is not None:
                say(f"{name:<16}" + str(value).replace("\n", "\n" + " " * 16))
        say("")
        print_rows(
            SCORE_FACTS[:5], [[row[name] for name in SCORE_FACTS[:5]] for row in scores], form
        )
        say("")
