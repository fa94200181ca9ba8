"""Metrics of tool calls and final states."""

import json

from fake_service import completion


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
