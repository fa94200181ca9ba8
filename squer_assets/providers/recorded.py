"""Answers that already exist, in a column of the case file or of another file."""

from squer_assets.providers.base import Provider, Reply, Request, register_provider
from squer_assets.providers.failures import Rejected


@register_provider
class Recorded(Provider):
    name = "recorded"
    reads_case = True
    is_free = True

    column: str = "output"
    path: str | None = None  # from the project's folder; joined to the cases on id

    def send_prompt(self, request: Request) -> Reply:
        """With several samples, the cell holds a list of them."""
        answers = request.case["answers"]
        if request.sample >= len(answers) or answers[request.sample] is None:
            raise Rejected(f"no answer is recorded for this case in the column {self.column!r}")
        return Reply.of(answers[request.sample])
