"""The `squer` command. Each command imports what it needs, so that the quick ones stay quick."""

import gc
import os
import sys
import threading

import typer

from squer_assets.cli import evaluate, labels, lake, production, project, query, verdict
from squer_assets.errors import InputError, SquerError, explain
from squer_assets.garbage import rare_collections
from squer_assets.text import printable

app = typer.Typer(
    help="Is this model good enough to ship, and better than the last one?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    project.init,
    evaluate.run,
    evaluate.plan,
    project.bump,
    verdict.diff,
    verdict.report,
    verdict.rescore,
    query.sql,
    query.explain,
    project.metrics,
    project.ui,
    project.worker,
    production.monitor,
    production.harvest,
    lake.verify,
    lake.compact,
    lake.purge,
):
    app.command()(command)
baseline = typer.Typer(help="Baselines for a CI runner that has no lake.", no_args_is_help=True)
baseline.command()(verdict.save)
app.add_typer(baseline, name="baseline")
app.add_typer(labels.app, name="labels")
app.add_typer(production.online, name="online")


@rare_collections()
def main() -> None:
    try:
        status = app()
    except (SquerError, OSError) as error:
        print(printable(f"error: {explain(error)}"), file=sys.stderr)
        status = 2 if isinstance(error, InputError) else 3
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    gc.freeze()  # else the way out searches all objects for cycles
    if any(thread.name.startswith("squer-call") for thread in threading.enumerate()):
        sys.stdout.flush()
        os._exit(status)  # a call that timed out or was interrupted is not waited for
    sys.exit(status)
