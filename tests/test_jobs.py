"""Three jobs that a newcomer does from the README."""

import re
import shlex
import shutil

import duckdb
import pytest
from fake_service import completion, echo
from helpers import REPO, Workspace, numbered

README = (REPO / "README.md").read_text()


def command(start):
    """The README's command that starts so, as arguments."""
    (line,) = re.findall(rf"^squer ({start}.*)", README, re.MULTILINE)
    return shlex.split(line, comments=True)


@pytest.mark.large
def test_choosing_between_two_models_and_gating_in_ci(project, service, tmp_path):
    def reply(seen):
        is_weak = "mini" in seen.body["model"] and int(seen.prompt.split()[-1]) % 3 == 0
        return completion("no") if is_weak or b"Be vague" in seen.raw else echo(seen)

    service.reply = reply
    rows = "".join(f"{i};ANSWER: {i};{i};{'AB'[i % 2]}\r\n" for i in range(60))
    project.write(
        "tickets.csv", f"\ufeffTicket ID;Customer Message;Correct Category;Team\r\n{rows}"
    )
    project.write(".env", f"OPENAI_BASE_URL={service.origin}/v1")
    project.cli(*command("init --from"))
    assert "120" in project.cli(*command("plan")).stdout
    assert "BETTER: openai:gpt-5.5" in project.cli(*command("run --budget")).stdout
    suite = project.root / "datasets/tickets.yaml"
    suite.write_text(suite.read_text() + re.findall(r"```yaml\n(.*?)```", README, re.DOTALL)[0])
    assert "120 answers" in project.cli(*command("baseline save")).stdout

    bare = shutil.ignore_patterns("lakehouse")
    runner = Workspace(shutil.copytree(project.root, tmp_path / "runner", ignore=bare))
    runner.cli(*command("run --against"))
    runner.suite(name="tickets", models=["openai:gpt-5-mini"])  # the one that lost
    assert "worse than the saved run" in runner.cli(*command("run --against"), status=1).stdout
    project.suite(name="tickets", system="Be vague.")  # which hurts the baseline too
    assert "worse than the previous run" in project.cli("run", status=1).stdout

    with duckdb.connect(project.root / "lakehouse/catalog.duckdb") as client:
        months = client.sql(re.findall(r"```sql\n(.*?)```", README, re.DOTALL)[0]).fetchall()
    assert [row[-1] for row in months] == [0] * 4


def test_a_sheet_that_holds_both_models_answers(project):
    rows = "".join(f"q{i},x,x,{'xy'[i % 2]}\n" for i in range(40))
    project.write("a.csv", f"Question,Expected Reply,GPT-4o Answer,Our model (v2)\n{rows}")
    project.cli("init", "--from", "a.csv", "--model", "gpt-4o answer", "--model", "Our model (v2)")
    found = {row["model"]: row["value"] for row in project.run().rows}
    assert found == {"gpt-4o_answer": 1, "Our_model_v2": 0.5}


def test_the_ui_names_the_slice_on_which_a_change_regressed(project, dagster):
    app = "def answer(messages, case):\n    return 'no' if {} else case['input'].split()[-1]\n"
    project.models(m={"provider": "python", "function": "app:answer", "watch": ["app.py"]})
    rows = [{**row, "topic": f"t{i % 4}", "lang": i % 3} for i, row in enumerate(numbered(120))]
    project.suite(rows, slices=["topic", "lang"])
    for is_broken in ("False", "case['topic'] == 't2'"):
        project.write("app.py", app.format(is_broken))
        result = dagster.materialize()
    checks = {check.check_name: check for check in result.get_asset_check_evaluations()}
    assert result.success
    assert not checks["regressions"].passed
    assert (
        "worst where topic = t2: exact_match 1.000 → 0.000"
        in checks["regressions"].metadata["m"].value
    )
