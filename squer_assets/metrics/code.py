"""pass@k: run generated code against each case's tests."""

import math
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from pydantic import Field

from squer_assets.errors import InputError, SquerError
from squer_assets.metrics.base import Batch, Corpus, Metric, Scores, register_metric
from squer_assets.metrics.sandbox import run_tests
from squer_assets.metrics.scoring import accepted

_FENCE = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)(?:^ *```|\Z)", re.DOTALL | re.MULTILINE)
_PYTHON = ("", "py", "python", "python3")
# Tests that are only defined, and the statement that runs each.
_DEFINED = {
    r"^def (test\w*)\(\)": "{0}()",
    r"^class (Test\w*)(?:\(\))?:": "[getattr({0}(), n)() for n in dir({0}) if n[:4] == 'test']",
    r"^class (\w+)\(.*TestCase\)": (
        "__import__('unittest').defaultTestLoader.loadTestsFromTestCase({0}).debug()"
    ),
}


@lru_cache(maxsize=2**14)  # pass@1 and pass@10 share their runs
def _failure(stub: str, code: str, tests: str, limits: tuple[float, int, bool]) -> str | None:
    seconds, megabytes, sandboxed = limits
    return run_tests([stub + code, code], tests, seconds, megabytes, sandboxed=sandboxed)


@register_metric
class PassAtK(Metric):
    """The chance that at least one of k samples passes the case's tests (unbiased)."""

    name = "pass_at_k"
    version = "2"
    bounds = (0.0, 1.0)
    needs = ("test",)
    is_learned = True

    k: int = Field(1, ge=1)
    tests: str = "test"  # the column
    timeout: float = Field(10, gt=0)
    memory_mb: int = Field(1024, ge=64)
    unsafe_no_sandbox: bool = False

    _has_stubs: bool

    def bind(self, corpus: Corpus) -> None:
        super().bind(corpus)
        self._has_stubs = {"entry_point", "input"} <= set(corpus.names)

    def columns(self) -> tuple[str, ...]:
        entry = ("entry_point",) if "entry_point" in self._corpus.names else ()
        return (self.tests, *entry, *["input"] * self._has_stubs)

    def check(self) -> None:
        try:
            run_tests([""], "", 60, self.memory_mb, sandboxed=not self.unsafe_no_sandbox)
        except SquerError as error:
            raise InputError(
                f"pass_at_k runs generated code, and {error}. Run `apt install bubblewrap`, or "
                "set `unsafe_no_sandbox: true` to run that code with your own rights."
            ) from None

    def compute(self, batch: Batch) -> Scores:
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            failures = list(threads.map(lambda row: self._run(batch, row), range(len(batch))))
        passed = [failure is None for failure in failures]
        samples = Counter(batch.case_ids)
        wrong = Counter(case for case, ok in zip(batch.case_ids, passed, strict=True) if not ok)
        values: list[float | None] = []
        for row, case in enumerate(batch.case_ids):
            if samples[case] < self.k:
                values.append(None)
                failures[row] = (
                    f"pass@{self.k} needs {self.k} samples, and there are {samples[case]}"
                )
            else:
                values.append(1 - math.comb(wrong[case], self.k) / math.comb(samples[case], self.k))
        return Scores(values, {"passed": passed}, failures)

    def _run(self, batch: Batch, row: int) -> str | None:
        output, tests = batch.outputs[row], "\n".join(accepted(batch.columns[self.tests][row]))
        blocks = [text for kind, text in _FENCE.findall(output) if kind.lower() in _PYTHON]
        entry = batch.columns["entry_point"][row] if "entry_point" in self.columns() else None
        defining = [text for text in blocks if f"def {entry or ''}" in text]
        code = (defining or blocks or [output])[-1]
        # HumanEval's form: the input starts the function, and the tests define `check`.
        stub = batch.columns["input"][row] if self._has_stubs else ""
        stub = stub if isinstance(stub, str) and f"def {entry}" in stub else ""
        # An answer that writes the function again may rely on an import inside the given one.
        stub = "".join(re.findall(r"^ +(import [\w.]+\n)", stub, re.MULTILINE)) + stub
        if re.search(r"^def check\(", tests, re.MULTILINE) and not re.search(
            r"^check\(", tests, re.MULTILINE
        ):
            if not entry:
                raise InputError("the tests define check(), so the cases need an `entry_point`")
            tests += f"\ncheck({entry})"
        for pattern, statement in _DEFINED.items():
            for name in re.findall(pattern, tests, re.MULTILINE):
                tests += "\n" + statement.format(name)
        return _failure(
            stub, code, tests, (self.timeout, self.memory_mb, not self.unsafe_no_sandbox)
        )
