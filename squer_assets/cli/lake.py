"""Commands that look after the lake."""

import sys
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from squer_assets.cli.output import say
from squer_assets.errors import InputError, unknown
from squer_assets.text import count

if TYPE_CHECKING:
    from squer_assets.pipeline.traces import Traces

_SHOWN = 10
_ELSEWHERE = """\
  git history, backups and other copies of this project or its lake
  label sheets, query results and reports that were saved elsewhere
  what providers and judges keep of their requests, batch files included
  old row versions and logs of a PostgreSQL server, if Dagster uses one"""


def compact() -> None:
    """Merge the lake's small files now. Runs do this by themselves."""
    from squer_assets.lake import compaction
    from squer_assets.lake.store import Lake
    from squer_assets.starter import project_root

    packed = compaction.compact(Lake(project_root(".")))
    say(f"Packed {count(packed, 'file')}.")


def verify(
    suites: Annotated[list[str] | None, typer.Argument(help="Default: all in the lake.")] = None,
) -> None:
    """Check the stored rows against their manifests. The status is 1 if any differ."""
    from squer_assets.lake.store import Lake
    from squer_assets.pipeline.purge import pending_path
    from squer_assets.pipeline.verify import unreadable, verify
    from squer_assets.starter import project_root

    lake, revisions = Lake(project_root(".")), 0
    if stray := set(suites or ()) - set(known := lake.suites()):
        raise InputError(unknown("suite", min(stray), known))
    with lake.in_use():
        faults = [] if suites else unreadable(lake)
        for suite in suites or known:
            checked, found = verify(lake, suite)
            revisions, faults = revisions + checked, faults + found
        if pending_path(lake).exists():
            faults.append("A purge was interrupted. Run it again.")
    say(
        "\n".join(
            [*faults, f"Checked {count(revisions, 'revision')}: {count(len(faults), 'fault')}."]
        )
    )
    raise typer.Exit(bool(faults))


def purge(
    where: Annotated[str, typer.Option(help="An SQL condition on the columns of `cases`.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask, at a terminal.")] = False,
) -> None:
    """Delete some cases' text from the lake, for good. Their ids and scores stay."""
    from squer_assets.lake.store import Lake
    from squer_assets.pipeline import purge
    from squer_assets.project import Project

    project = Project()
    (lake := Lake(project.root)).create()
    with nullcontext() if dry_run else purge.alone(lake):
        if not (found := purge.traces_of(lake, where)).ids:
            return say("No stored case fits that condition.")
        _describe(found)
        if not dry_run:
            from squer_assets.defs.scrub import scrub

            if sys.stdin.isatty() and not yes:
                typer.confirm("Delete this text for good?", abort=True)
            purge.carry_out(lake, found, partial(scrub, project.root))
    if not dry_run:
        from squer_assets.cli.verdict import write_reports

        for suite in found.ids:
            with suppress(InputError):
                write_reports([suite], None, None)
    say("\nThis was a dry run, and nothing is deleted." if dry_run else "\nDeleted.")
    say("\nCopies that a purge cannot reach:")
    if files := ", ".join(purge.source_files(project, list(found.ids))):
        say(f"  your own files, unless you have already taken the rows out: {files}")
    if related := [f"{suite}@{version} {case_id}" for suite, version, case_id in found.related]:
        say(f"  cases with the same input or id that the condition leaves out: {_some(related)}")
    say(_ELSEWHERE)


def _some(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + f" and {len(names) - _SHOWN:,} more" * (len(names) > _SHOWN)


def _describe(found: "Traces") -> None:
    for suite, scopes in found.ids.items():
        ids = set[str]().union(*scopes.values())
        say(f"{suite}: {count(len(ids), 'case')} ({_some(sorted(ids))})")
    stored = sum(map(len, found.answers.values()))
    say("Their text is in the JSONL files, the reports, and:")
    for amount, noun in (
        (found.counts["cases"], "snapshot row"),
        (found.counts["outputs"], "answer"),
        (found.counts["scores"], "score reason"),
        (stored - found.untraced, "reusable call"),
        (sum(map(len, found.names.values())), "slice or class name"),
    ):
        if amount:
            say(f"  {count(amount, noun)}")
    if found.untraced:
        say(f"  perhaps {count(found.untraced, 'reusable call')} of no known case, which go too")
