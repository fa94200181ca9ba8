"""Metrics of an agent's tool calls and of the state that it ends in."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from squer_assets.errors import InputError
from squer_assets.metrics.base import Batch, Corpus, Direction, Metric, Scores, register_metric
from squer_assets.metrics.judged import Hearing, Judged, inputs_of, sections
from squer_assets.metrics.rag import ask_verdicts
from squer_assets.metrics.ranking import parsed_list
from squer_assets.turns import Call, call_of, calls_in, own_turns
from squer_assets.typed import typed_value

LOOP_REPEATS = 3


def _expected(cell: Any, column: str) -> Any:
    value = typed_value(cell)
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    if "{" in value:
        raise InputError(f"{column} holds {value[:60]}, which is neither JSON nor a Python literal")
    return parsed_list(value)


def fits(got: Any, wanted: Any, *, partly: bool = False) -> bool:
    """`{any_of: [...]}` accepts several values, null among them for an argument left out."""
    if isinstance(wanted, dict) and set(wanted) == {"any_of"}:
        return any(fits(got, option, partly=partly) for option in wanted["any_of"])
    if isinstance(wanted, dict) and isinstance(got, dict):
        names = wanted if partly else {*wanted, *got}
        return all(fits(got.get(name), wanted.get(name), partly=partly) for name in names)
    if isinstance(wanted, list) and isinstance(got, list):
        return len(got) == len(wanted) and all(
            fits(a, b, partly=partly) for a, b in zip(got, wanted, strict=True)
        )
    return bool(got == wanted and isinstance(got, bool) == isinstance(wanted, bool))


class Tracing(Metric):
    """Calls come from the answer's `data.messages` or `data.tool_calls`."""

    version = "2"
    bounds = (0.0, 1.0)
    needs: ClassVar[tuple[str, ...]] = ("expected_calls",)
    may_read: ClassVar[tuple[str, ...]] = ("input",)
    blank_is_a_value = True  # an empty list says that no call is right

    gold: str = "expected_calls"  # the column
    ignore: list[str] = Field(default_factory=list)  # tools that don't count, such as look-ups

    def columns(self) -> tuple[str, ...]:
        return (self.gold,)

    def bind(self, corpus: Corpus) -> None:
        Metric.bind(self, corpus)
        for cell in corpus.filled(self.gold):
            for call in self._wanted(cell):
                if fault := self.fault(call, is_expected=True):
                    raise InputError(f"{self.gold} holds {str(cell)[:60]}, where {fault}")

    def fault(self, call: Call, *, is_expected: bool) -> str | None:
        return "a call has no `name`" if call.name is None else None

    def unreadable(self, batch: Batch) -> dict[int, str]:
        return {
            row: fault
            for row, made in enumerate(self._made(batch))
            for call in made
            if (fault := self.fault(call, is_expected=False))
        }

    def traces(self, batch: Batch) -> list[tuple[list[Call], list[Call]]]:
        """For each answer, the calls made and the calls expected."""
        wanted = map(self._wanted, batch.columns[self.gold])
        return list(zip(self._made(batch), wanted, strict=True))

    def _made(self, batch: Batch) -> Iterator[list[Call]]:
        for data, given in zip(batch.data, inputs_of(batch), strict=True):
            data = data if isinstance(data, dict) else {}
            # The `tool_calls` column of a log may be text.
            logged = {"tool_calls": typed_value(data.get("tool_calls"))}
            turns = data["messages"] if isinstance(data.get("messages"), list) else [logged]
            turns = own_turns([turn for turn in turns if isinstance(turn, dict)], given)
            yield [
                call for turn in turns for call in calls_in(turn) if call.name not in self.ignore
            ]

    def _wanted(self, cell: Any) -> list[Call]:
        listed = parsed_list(_expected(cell, self.gold))
        calls = map(call_of, [listed] if isinstance(listed, dict) else listed)
        return [call for call in calls if call.name not in self.ignore]


@register_metric
class ToolSelection(Tracing):
    """The share of calls that name the right tools. A missing or extra call lowers it."""

    name = "tool_selection"

    def compute(self, batch: Batch) -> Scores:
        values, reasons = [], []
        for calls in self.traces(batch):
            made, wanted = (Counter(str(call.name) for call in side) for side in calls)
            values.append(
                (made & wanted).total() / max(made.total(), wanted.total()) if made or wanted else 1
            )
            faults = {"missing": wanted - made, "extra": made - wanted}
            reasons.append(
                "; ".join(f"{kind} {', '.join(names)}" for kind, names in faults.items() if names)
                or None
            )
        return Scores(values, reasons=reasons)


@register_metric
class ArgumentCorrectness(Tracing, Judged):
    """Of the calls to expected tools, the share with the right arguments."""

    name = "argument_correctness"

    def bind(self, corpus: Corpus) -> None:
        super().bind(corpus)
        if self.judge:
            Judged.bind(self, corpus)

    def fault(self, call: Call, *, is_expected: bool) -> str | None:
        if call.name and call.strays:
            return f"a call of {call.name} has `{call.strays[0]}` and no `arguments`"
        if is_expected and call.arguments is None:
            return f"the arguments of {call.name} are not a JSON object"
        return super().fault(call, is_expected=is_expected)

    def prompts(self) -> str:
        return (
            "Each numbered item is a tool call that an agent made, and the call that was expected. "
            "Say whether its arguments would have the same effect as the expected ones.\n\n"
            'Reply with only this JSON object: {"verdicts": [<true or false>, ...]}'
        )

    def compute(self, batch: Batch) -> Scores:
        return Judged.compute(self, batch) if self.judge else self.rule(batch, None)

    def rule(self, batch: Batch, hearing: Hearing | None) -> Scores:
        traces = self.traces(batch)
        pairs = [_paired(*calls) for calls in traces]
        right = np.array([sum(ok for ok, _, _ in own) for own in pairs], dtype=float)
        doubts = {
            row: [
                {"tool": a.name, "made": a.arguments, "expected": b.arguments}
                for ok, a, b in own
                if not ok and a.arguments is not None
            ]
            for row, own in enumerate(pairs)
        }
        if hearing:
            inputs = [sections(input=given) for given in inputs_of(batch)]
            found = ask_verdicts(hearing, self.prompts(), "item", doubts, inputs.__getitem__)
            right += [np.sum(found.get(row, np.nan)) if own else 0 for row, own in doubts.items()]
        formed = [
            np.mean([call.arguments is not None for call in made] or np.nan) for made, _ in traces
        ]
        reasons = [None if own else "it called none of the expected tools" for own in pairs]
        return Scores(
            right / [len(own) or np.nan for own in pairs], {"well_formed": formed}, reasons
        )


def _paired(made: list[Call], wanted: list[Call]) -> list[tuple[bool, Call, Call]]:
    """Calls of one tool, paired so that as many as possible have the expected arguments."""
    from scipy.optimize import linear_sum_assignment

    merit = np.zeros((len(made), len(wanted)))
    for i, a in enumerate(made):
        for j, b in enumerate(wanted):
            merit[i, j] = a.name == b.name and 1 + fits(a.arguments, b.arguments)
    chosen = zip(*linear_sum_assignment(merit, maximize=True), strict=True)
    return [(bool(merit[i, j] == 2), made[i], wanted[j]) for i, j in chosen if merit[i, j]]


@register_metric
class StepEfficiency(Tracing):
    """The calls expected over the calls made, at most 1. Its part `looped` spots loops."""

    name = "step_efficiency"
    part_directions: ClassVar[Mapping[str, Direction]] = {"looped": "lower"}

    def compute(self, batch: Batch) -> Scores:
        traces = self.traces(batch)
        values = [
            min(len(wanted) / len(made), 1) if made else None if wanted else 1
            for made, wanted in traces
        ]
        loops = [_loop(made) for made, _ in traces]
        reasons = [
            "it made no call" if value is None else loop and f"it loops on {loop}"
            for value, loop in zip(values, loops, strict=True)
        ]
        return Scores(values, {"looped": [bool(loop) for loop in loops]}, reasons)


def _loop(calls: list[Call]) -> str | None:
    """A run of up to four calls that comes three times in a row, with the same arguments."""
    for length in range(1, 5):
        for start in range(len(calls) - length * LOOP_REPEATS + 1):
            cycle = calls[start : start + length]
            if calls[start : start + length * LOOP_REPEATS] == cycle * LOOP_REPEATS:
                return ", ".join(str(call.name) for call in cycle)
    return None


@register_metric
class TaskSuccess(Metric):
    """The answer's `data.state` holds all of the case's expected final state."""

    name = "task_success"
    version = "2"
    bounds = (0.0, 1.0)
    needs = ("expected_state",)

    gold: str = "expected_state"  # the column

    def columns(self) -> tuple[str, ...]:
        return (self.gold,)

    def bind(self, corpus: Corpus) -> None:
        super().bind(corpus)
        for cell in corpus.filled(self.gold):
            _expected(cell, self.gold)

    def compute(self, batch: Batch) -> Scores:
        states = [data.get("state") if isinstance(data, dict) else None for data in batch.data]
        expected = [_expected(cell, self.gold) for cell in batch.columns[self.gold]]
        values = [
            fits(state, gold, partly=True) for state, gold in zip(states, expected, strict=True)
        ]
        return Scores(
            values, reasons=["the answer has no `state`" if s is None else None for s in states]
        )


@register_metric
class PassHatK(TaskSuccess):
    """pass^k: the chance that all of k samples reach the expected final state (unbiased)."""

    name = "pass_hat_k"

    k: int = Field(1, ge=1)

    def compute(self, batch: Batch) -> Scores:
        successes = np.asarray(super().compute(batch).values).tolist()
        samples = Counter(batch.case_ids)
        passed = Counter(case for case, ok in zip(batch.case_ids, successes, strict=True) if ok)
        values = [
            math.comb(passed[case], self.k) / math.comb(samples[case], self.k)
            if samples[case] >= self.k
            else None
            for case in batch.case_ids
        ]
        return Scores(
            values,
            reasons=[
                f"pass^{self.k} needs {self.k} samples" if v is None else None for v in values
            ],
        )
