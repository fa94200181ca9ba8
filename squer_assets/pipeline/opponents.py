"""The answers that a pairwise metric judges against."""

from collections.abc import Iterator

from squer_assets.metrics import Metric
from squer_assets.metrics.rubric import Pairwise
from squer_assets.pipeline.attempts import Attempt, last_attempt
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.generate import generate
from squer_assets.pipeline.subject import Subject


def opponent_of(subject: Subject, metric: Metric) -> Cell | None:
    """The cell whose answers a pairwise metric judges against, unless it is this one."""
    model = isinstance(metric, Pairwise) and (metric.against or subject.suite.spec.baseline_model)
    if not model or model == subject.model:
        return None
    if model not in subject.opponents:
        asking = subject.asking if isinstance(subject, Cell) else Asking(since=0)
        subject.opponents[model] = Cell(subject.project, subject.eval_set, model, asking)
    return subject.opponents[model]


def opponents(subject: Subject) -> Iterator[Cell]:
    return filter(None, (opponent_of(subject, metric) for metric in subject.metrics.values()))


def answers_of(subject: Subject, other: Cell) -> Attempt | None:
    return subject.judged_against.get(other.model) or last_attempt(other)


def settle_opponents(subject: Subject, *, retry: bool) -> None:
    """Get their answers, and keep to those: another process may retry them in the meantime."""
    for other in opponents(subject):
        last = answers_of(subject, other)
        if not last or (retry and isinstance(subject, Cell)):
            other.caps = subject.caps
            last = generate(other)
        subject.judged_against[other.model] = last


def opponent_facts(subject: Subject, attempt: Attempt, metric: Metric) -> dict[str, dict[str, str]]:
    """For the manifest: a win rate means nothing without its opponent."""
    if not isinstance(metric, Pairwise):
        return {}
    other = opponent_of(subject, metric)
    side, answers = (other, subject.judged_against[other.model]) if other else (subject, attempt)
    return {"opponent": {"model": side.model, "run_id": answers.run_id}}
