"""Retrieved chunks, judged apart from the answer."""

import json
import re

from fake_service import completion, fence
from helpers import numbered


def test_rag_reports_retrieval_and_answer_apart(project, service):
    def reply(seen):
        task = seen.body["messages"][0]["content"]
        if '"claims"' in task:
            return completion(json.dumps({"claims": fence(seen, "output").split()}))
        if "numbered claim" in task:
            claims = re.findall(r"<claim_\d+-\w+>\n(.*)", seen.body["messages"][1]["content"])
            found = [claim in fence(seen, "context") for claim in claims]
            return completion(json.dumps({"verdicts": found[:1] if len(found) == 4 else found}))
        return completion('{"verdicts": [true, false], "score": 4}')

    service.reply = reply
    project.write(
        "app.py",
        "def f(messages, case):\n"
        "    chunks = [{'id': 'k1', 'text': 'sky'}, {'id': 'k2', 'text': 'sea'}]\n"
        "    return {'output': case['input'], 'contexts': chunks}",
    )
    project.models(m={"provider": "python", "function": "app:f"}, judge=service.model())
    metrics = [
        {name: {"judge": "judge"}}
        for name in ("faithfulness", "context_precision", "answer_relevance")
    ]
    rows = [
        {"id": i, "input": text, "chunks": ["k2", "k9"]}
        for i, text in enumerate(["sky moon", "sky a b c"])
    ]
    project.suite(rows, metrics=[{"recall@2": {"gold": "chunks"}}, *metrics])
    project.run(status=3)
    assert project.totals() == {
        "recall@2": 0.5,
        "faithfulness": 0.5,
        "context_precision": 0.5,
        "answer_relevance": 0.75,
    }
    first, second = project.sql(
        "select status, reason from scores where metric = 'faithfulness' order by case_id"
    )
    assert first == ("ok", "unsupported: moon")
    assert (second[0], "exactly 4 verdicts" in second[1]) == ("error", True)


def test_a_plan_counts_the_judging_of_chunks_that_come_with_the_answers(project, service):
    project.write("app.py", "def f(messages, case): return {'output': 'x', 'contexts': ['y']}")
    project.models(m={"provider": "python", "function": "app:f"}, judge=service.model())
    metrics = [{name: {"judge": "judge"}} for name in ("faithfulness", "pairwise")]
    project.suite(numbered(5), metrics=metrics)
    lines = [(row["calls"], row["reused"]) for row in project.json("plan")]
    assert lines == [(5, 0), (10, 0), (0, 0)]
