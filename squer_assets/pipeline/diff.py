"""Which runs `squer diff` compares."""

from pathlib import Path

from squer_assets.errors import InputError, unknown
from squer_assets.pipeline.baseline_file import SavedRun
from squer_assets.pipeline.compare import Comparison, compare, mend_for, mismatched
from squer_assets.pipeline.runs import Run, Runs, suite_of_run
from squer_assets.pipeline.verdict import saved_run
from squer_assets.project import Project


def resolve_suites(project: Project, arguments: list[str]) -> tuple[list[str] | None, list[str]]:
    """The suite can be left out where there is one, or where a run's id implies it."""
    if not arguments:
        return None, []
    if arguments[0] in project.suite_paths:
        return arguments[:1], arguments[1:]
    if len(project.suite_paths) == 1:
        return list(project.suite_paths), arguments
    return [suite_of_run(project, arguments[0])], arguments


def chosen_comparisons(
    runs: Runs, references: list[str], model: str | None, previous: bool, against: Path | None
) -> list[Comparison]:
    if len(references) > 2 or bool(references) + previous + bool(against) > 1:
        raise InputError("give one of: OLD [NEW], --previous and --against")
    if model and model not in runs.table["model"]:
        raise InputError(f"{runs.suite.name}: {unknown('model', model, runs.table['model'])}")
    current = runs.current()
    baseline = next((run for run in current if run.model == runs.suite.spec.baseline_model), None)
    news = [runs.find(model, None)] if model else current
    pairs: list[tuple[str, Run, Run | SavedRun | None]] = []
    if references:
        pairs += [("chosen", *pair) for pair in _named(runs, references, news)]
    for new in [] if references else news:
        if against:
            pairs.append(("file", new, saved_run(runs, str(against.resolve()), new.model)))
        elif previous or not baseline or (new is baseline and len(news) == 1):
            pairs.append(("previous", new, runs.previous(new)))
        elif new is not baseline:
            pairs.append(("baseline", new, baseline))
    for _, new, old in pairs:
        if old and (names := mismatched(new, old)):
            raise InputError(
                f"the runs {old.commit['run_id']} and {new.commit['run_id']} have different "
                f"versions of {', '.join(names)}, so their scores cannot be compared.\nRun "
                f"{mend_for(min(old, new, key=_scored_at))} to score the stored answers again."
            )
    return [
        compare(kind, new, old, keep=False) for kind, new, old in pairs if old and old is not new
    ]


def _scored_at(run: Run | SavedRun) -> float:
    return float(run.commit["committed_at"].timestamp()) if isinstance(run, Run) else 0


def _named(runs: Runs, references: list[str], news: list[Run]) -> list[tuple[Run, Run]]:
    """A version or a date means a run of each model; an id or a model's name means one run."""
    pairs, errors = {}, []
    for candidate in news:
        try:
            old = runs.find(references[0], candidate.model)
            new = runs.find(references[1], old.model) if references[1:] else candidate
        except InputError as error:
            errors.append(error)
            continue
        pairs[new.commit["run_id"], old.commit["run_id"]] = new, old
    if not pairs:
        raise errors[0]
    if all(new == old for new, old in pairs):
        raise InputError(
            f"that compares a run with itself ({next(iter(pairs))[0]}). Try --previous."
        )
    return list(pairs.values())
