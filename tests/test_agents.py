"""Metrics of tool calls and final states."""

import csv
import json

import pytest
from fake_service import completion

import squer_assets


def trace(*calls):
    turns = [{"role": "user", "content": "Book it."}]
    for name, arguments in calls:
        call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
        turns += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": f"{name} {len(turns)}"},
        ]
    return [*turns, {"role": "assistant", "content": "Done."}]


GOLD = [
    {
        "name": "find",
        "arguments": {"city": {"any_of": ["Bern", "Berne"]}, "n": {"any_of": [1, None]}},
    },
    {"name": "book", "arguments": {"id": 7}},
]
FIND, BOOK = ("find", '{"city": "Berne"}'), ("book", '{"id": 7.0}')


def test_traces_are_scored_and_their_steps_are_rows(project):
    traces = {
        "right": trace(FIND, BOOK),
        "broken": trace(("find", "{city"), BOOK),
        "wrong_tool": trace(FIND, ("cancel", "{}")),
        "loop": trace(FIND, BOOK, FIND, BOOK, FIND, BOOK),
    }
    rows = [{"id": name, "output": turns, "expected_calls": GOLD} for name, turns in traces.items()]
    rows.append({"id": "none_due", "output": "Hello.", "expected_calls": []})
    project.models(m={"provider": "recorded"})
    project.suite(rows, metrics=["tool_selection", "argument_correctness", "step_efficiency"])
    project.run()

    def values(metric):
        found = dict(project.sql(f"select case_id, value from scores where metric = '{metric}'"))
        return [found[row["id"]] for row in rows]

    assert values("tool_selection") == [1, 1, 0.5, 1 / 3, 1]
    assert values("argument_correctness") == [1, 0.5, 1, 1, None]
    assert values("argument_correctness.well_formed") == [1, 0.5, 1, 1, None]
    assert values("step_efficiency") == [1, 1, 1, 1 / 3, 1]
    assert values("step_efficiency.looped") == [0, 0, 0, 1, 0]
    assert project.one("select output from outputs where case_id = 'right'") == "Done."
    steps = project.sql(
        "select step, tool, arguments, result from steps where case_id = 'right' order by 1"
    )
    assert steps == [(1, *FIND, "find 1"), (2, *BOOK, "book 3")]


def test_a_judge_decides_only_the_arguments_that_differ(project, service):
    service.reply = lambda _: completion('{"verdicts": [true]}')
    project.models(m={"provider": "recorded"}, judge=service.model())
    outputs = [trace(FIND, BOOK), trace(("find", '{"city": "the capital"}'), BOOK)]
    project.suite(
        [{"output": turns, "expected_calls": GOLD} for turns in outputs],
        metrics=[{"argument_correctness": {"judge": "judge"}}],
    )
    assert project.run().table["value"][0] == 1
    assert len(service.requests) == 1


def test_published_pass_hat_k(project, shared):
    tasks = {}
    for row in json.loads((shared / "data/tau_bench/gpt-4o-airline.json").read_text()):
        case = {"id": row["task_id"], "expected_calls": row["info"]["task"]["actions"]}
        task = tasks.setdefault(
            row["task_id"], {**case, "expected_state": {"reward": 1}, "output": []}
        )
        task["output"].append(
            {"messages": row["traj"], "state": {"reward": row["reward"], "other": 0}}
        )
    project.models(m={"provider": "recorded"})
    powers = [f"pass^{k}" for k in range(1, 5)]
    project.suite(tasks.values(), samples=4, metrics=[*powers, "task_success", "tool_selection"])
    project.run()
    totals = project.totals()
    assert [round(totals[name], 3) for name in ["task_success", *powers]] == [
        0.42,
        0.42,
        0.273,
        0.22,
        0.2,
    ]
    calls = sum(
        len(turn.get("tool_calls") or ())
        for task in tasks.values()
        for sample in task["output"]
        for turn in sample["messages"]
    )
    assert project.one("select count(*) from steps") == calls > 500


AGENT = ["tool_selection", "argument_correctness", "step_efficiency"]
ORDER = {"order": 7, "full": True}
REFUND = [{"name": "refund", "arguments": ORDER}]


def forms(arguments):
    """One call and its result, as each API writes them."""
    text, named = json.dumps(arguments), {"name": "refund", "id": "c"}
    use = {"type": "tool_use", **named, "input": arguments}
    converse = {"toolUse": {"name": "refund", "toolUseId": "c", "input": arguments}}
    done = {"role": "assistant", "content": [{"type": "text", "text": "Done."}]}
    items = [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", **named, "call_id": "d", "arguments": text},
        {"type": "function_call_output", "call_id": "d", "output": "ok"},
        {"type": "message", **done},
    ]
    return {
        "responses": items,
        "response": {"output": items},
        "anthropic": [
            {"role": "assistant", "content": [{"type": "text", "text": "Wait."}, use]},
            {"role": "user", "content": [{"tool_use_id": "c", "content": "ok"}]},
            done,
        ],
        "bedrock": [
            {"role": "assistant", "content": [converse]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": "ok"}}]},
            done,
        ],
        "gemini": [
            {"role": "model", "parts": [{"functionCall": {**named, "args": arguments}}]},
            {"role": "model", "parts": [{"text": "Done.", "function_call": None}]},
        ],
        "langchain": [
            {"type": "ai", "content": [use], "tool_calls": [{**named, "args": arguments}]},
            {"type": "tool", "tool_call_id": "c", "content": "ok"},
            {"type": "ai", "content": "Done.", "tool_calls": []},
        ],
        "llama": {"output": "Done.", "tool_calls": [{**named, "parameters": arguments}]},
    }


def sheet(project, rows, **settings):
    with project.write("datasets/qa.csv", "").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    project.models(m={"provider": "recorded"})
    project.suite(cases="qa.csv", **settings)


@pytest.mark.parametrize("made", [ORDER, {"order": 999}])
def test_each_api_s_form_of_a_trace_gives_the_same_scores_and_steps(project, made):
    case = {"reference": "Done.", "expected_calls": [{"name": "refund", "args": ORDER}]}
    project.models(m={"provider": "recorded"})
    rows = [{"id": name, "output": turns, **case} for name, turns in forms(made).items()]
    project.suite(rows, metrics=[*AGENT, "exact_match"])
    project.run()
    totals = project.totals()
    assert [totals[name] for name in [*AGENT, "exact_match"]] == [1, made == ORDER, 1, 1]
    steps = project.sql("select case_id, tool, arguments, result from steps")
    assert sorted((name, tool, json.loads(given), ok) for name, tool, given, ok in steps) == [
        (name, "refund", made, None if name in ("gemini", "llama") else "ok")
        for name in sorted(forms(made))
    ]


@pytest.mark.parametrize(
    ("metric", "gold", "cause"),
    [
        ("argument_correctness", [{"name": "refund", "with": ORDER}], "`with` and no `arguments`"),
        ("argument_correctness", [{"name": "refund", "args": [7]}], "not a JSON object"),
        ("tool_selection", [{"refund": ORDER}], "no `name`"),
        ("tool_selection", "[{'name': 'a'} {'name': 'b'}]", "neither JSON nor a Python literal"),
        ("task_success", "{'paid': nan}", "neither JSON nor a Python literal"),
    ],
)
def test_unreadable_expectations_are_refused_before_any_call(served, service, metric, gold, cause):
    served.suite([{"input": "Hi", "gold": gold}], metrics=[{metric: {"gold": "gold"}}])
    assert cause in served.refusal()
    assert not service.requests


def test_an_answer_with_an_unreadable_call_is_skipped(project):
    calls = [{"name": "refund", "with": ORDER}, {"tool": "refund"}]
    project.models(m={"provider": "recorded"})
    rows = [{"output": {"tool_calls": [call]}, "expected_calls": REFUND} for call in calls]
    project.suite(rows, metrics=AGENT[:2])
    project.run()
    assert project.sql("select metric, value, reason from scores order by all") == [
        ("argument_correctness", None, "a call has no `name`"),
        ("argument_correctness", None, "a call of refund has `with` and no `arguments`"),
        ("tool_selection", 1, None),
        ("tool_selection", None, "a call has no `name`"),
    ]


def test_calls_that_a_log_holds_as_text_are_read():
    data = [{"tool_calls": json.dumps(REFUND)}]
    scores = squer_assets.score([""], metrics=AGENT[0], data=data, expected_calls=[REFUND])
    assert scores.item() == 1


@pytest.mark.parametrize("samples", [1, 2])
@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_spreadsheet_holds_traces_and_expectations_as_text(project, write, samples):
    turns, state = trace(("refund", json.dumps(ORDER))), {"paid": True, "at": (1, 2)}
    case = {"reference": "Done.", "expected_calls": write(REFUND), "expected_state": write(state)}
    outputs = [{"messages": turns, "state": state}, turns]
    rows = [{"output": write([o] * samples if samples > 1 else o), **case} for o in outputs]
    sheet(project, rows, samples=samples, metrics=[*AGENT, "exact_match", "pass^1"])
    project.run()
    totals = project.totals()
    assert [totals[name] for name in [*AGENT, "exact_match", "pass^1"]] == [1, 1, 1, 1, 0.5]
    assert project.one("select count(*) from steps") == 2 * samples


@pytest.mark.parametrize("metrics", [["exact_match"], ["exact_match", "tool_selection"]])
def test_an_answer_that_happens_to_be_json_stays_text(project, metrics):
    answers = [{"output": "x"}, {"state": "CA"}, {"messages": ["hi"]}, [{"role": "admin"}], [1]]
    answers += [] if "tool_selection" in metrics else [trace(BOOK), {"tool_calls": REFUND}]
    texts = [json.dumps(answer, indent=1) for answer in answers]
    rows = [{"output": text, "reference": text, "expected_calls": "[]"} for text in texts]
    sheet(project, rows, metrics=metrics, lists=False)
    project.run()
    assert sorted(project.column("select output from outputs")) == sorted(texts)


def test_a_trace_that_is_cut_off_is_refused(project):
    row = {"id": "a", "output": json.dumps(trace(BOOK))[:-9], "expected_calls": "book"}
    sheet(project, [row], metrics=AGENT)
    assert "the trace of the case 'a' is neither JSON" in project.refusal()


APP = """
from pydantic import BaseModel

class Msg(BaseModel):
    role: str
    content: str | None = None
    tool_calls: list | None = None

NEW = {"role": "assistant", "tool_calls": [{"function": {"name": "cancel", "arguments": "{}"}}]}

def copied(messages, case):
    return [*messages, NEW]

def appended(messages, case):
    messages.append(NEW)
    return {"messages": messages}

def reworded(messages, case):
    ask = {"role": "user", "content": "Now cancel."}
    return [{"role": "system", "content": "Be brief."}, *messages[2:-1], ask, NEW]

def objects(messages, case):
    return [Msg(**message) for message in [*messages, NEW]]

def mixed(messages, case):
    return {"messages": [*messages, Msg(**NEW)]}
"""


def test_the_earlier_turns_of_the_input_are_not_the_agent_s_own(project):
    project.write("app.py", APP)
    names = ["copied", "appended", "reworded", "objects", "mixed"]
    functions = {name: {"provider": "python", "function": f"app:{name}"} for name in names}
    project.models(**functions, m={"provider": "recorded"})
    earlier = [*trace(FIND, BOOK), {"role": "user", "content": "Cancel it."}]
    whole = [*earlier, *trace(("cancel", "{}"))[1:]]
    row = {"input": earlier, "output": whole, "expected_calls": ["cancel"]}
    project.suite([row], models=[*names, "m"], metrics=["tool_selection"])
    project.run()
    assert project.column("select value from scores") == [1] * 6
    assert project.column("select output from outputs where model != 'm'") == [""] * 5
    assert project.column("select tool from steps where model != 'm'") == ["cancel"] * 5
