"""pass@k, in the real sandbox."""

import os

import pytest
from helpers import program

from squer_assets import InputError, score

RIGHT, WRONG = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"
TEST = "assert add(1, 2) == 3"


@pytest.fixture(autouse=True)
def bubblewrap():
    program("bwrap")


def passes(*outputs, test=TEST, **settings):
    scores = score(outputs, metrics=[{"pass_at_k": settings}], test=[test] * len(outputs))
    return scores["pass_at_k"].to_list()


def test_the_unbiased_estimator(project):
    project.models(m={"provider": "recorded"})
    rows = [{"test": TEST, "output": [RIGHT] * 2 + [WRONG] * 4}]
    project.suite(rows, samples=6, metrics=["pass@3", "pass@7"])
    project.run()
    assert project.totals()["pass@3"] == pytest.approx(0.8)
    assert project.totals()["pass@7"] is None
    reason = project.one("select distinct reason from scores where metric = 'pass@7'")
    assert reason == "pass@7 needs 7 samples, and there are 6"


def test_code_that_exits_loops_or_eats_memory_fails_and_the_run_goes_on():
    endings = ["import sys; sys.exit(0)", "import os; os._exit(0)", "while True: pass"]
    endings += ["x = bytearray(2 * 2**30)", "input()", "def broken("]
    assert passes(*(RIGHT + ending for ending in endings), RIGHT, timeout=2) == [0] * 6 + [1]


def test_time_without_a_processor_does_not_count_but_has_an_end():
    assert passes(RIGHT + "import time; time.sleep(1.1)", timeout=1) == [1]
    assert passes(RIGHT + "import time; time.sleep(600)", timeout=0.05) == [0]


def test_forms_of_answers_and_tests():
    chatty = f"Here:\n```python\n{RIGHT}```\nUse it so:\n```python\nprint(add(1, 2))\n```"
    with_main = RIGHT + "if __name__ == '__main__':\n    input()"
    assert passes(chatty, with_main, "import numpy\n" + RIGHT) == [1, 1, 1]
    assert passes(RIGHT, WRONG, test=f"def test_add():\n    {TEST}") == [1, 0]
    assert passes(RIGHT, WRONG, test=[TEST, TEST]) == [1, 0]
    assert passes(f"```Python\n{RIGHT}```", f"```python3\n{RIGHT}```") == [1, 1]


@pytest.mark.parametrize("head", ["class Sums(unittest.TestCase)", "class TestSums"])
def test_tests_in_a_class_are_run(head):
    test = f"import unittest\n{head}:\n    def test_add(self):\n        {TEST}"
    assert passes(RIGHT, WRONG, test=test) == [1, 0]


def test_the_code_sees_no_network_files_or_keys(project, service):
    os.environ["PLANTED"] = "x"
    secret = project.write("secret.txt", "x")
    reaches = [
        f"import socket; socket.create_connection(('127.0.0.1', {service.server_port}))",
        f"open({str(secret)!r})",
        f"open({__file__!r})",
    ]
    codes = [RIGHT + line for line in reaches]
    assert passes(*codes, unsafe_no_sandbox=True) == [1, 1, 1]
    assert passes(*codes, RIGHT + "import os; os.environ['PLANTED']") == [0, 0, 0, 0]


def test_without_a_sandbox_it_refuses_before_any_call(served, service):
    os.environ["PATH"] = str(served.root)
    served.suite([{"input": "q", "test": TEST}], metrics=["pass@1"])
    assert "apt install bubblewrap" in served.refusal()
    assert service.requests == []
    with pytest.raises(InputError, match="unsafe_no_sandbox"):
        passes(RIGHT)


@pytest.mark.large
def test_published_humaneval_scores(project, shared):
    folder = shared / "data/humaneval"
    samples = {
        name: {
            "provider": "recorded",
            "path": str(folder / f"samples_n1/{name}_final_500c_long.jsonl"),
            "column": "completion",
        }
        for name in ("gpt4", "gpt3")
    }
    project.models(canonical={"provider": "recorded", "column": "canonical_solution"}, **samples)
    project.suite(
        cases=str(folder / "HumanEval.jsonl.gz"),
        columns={"id": "task_id", "input": "prompt"},
        models=["canonical", *samples],
        metrics=[{"pass@1": {"timeout": 5}}],
    )
    project.run()
    # GPT-4's answer to task 129 is right but takes seconds. The published count has it timed out.
    solved = """select model, sum(value) from scores
        where metric = 'pass@1' and (model, case_id) != ('gpt4', 'HumanEval/129') group by model"""
    assert dict(project.sql(solved)) == {"canonical": 164, "gpt4": 140, "gpt3": 113}
